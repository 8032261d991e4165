#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/check.hpp"
#include "base/result.hpp"

namespace darn::testing {

// Each fuzzer defines this. A finding aborts.
void try_input(std::string_view input);

// Whatever the input held, its refusal is one short, printable line.
inline void check_refusal(const core::Status& status) {
  DARN_CHECK(!status.message().empty() && status.message().size() < 2000);
  DARN_CHECK(
      std::ranges::all_of(status.message(), [](char letter) { return letter >= ' ' && letter <= '~'; }));
}

}  // namespace darn::testing
