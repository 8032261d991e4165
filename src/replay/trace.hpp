#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace darn::core {

// A recorded sequence of requests, checked and renumbered so that replaying it needs no lookups.
struct Trace {
  enum class Action : std::uint8_t { kAllocate, kFree, kStep };

  struct Event {
    Action action = Action::kStep;
    std::uint32_t slot = 0;  // reused once its block is freed
    std::uint32_t stream = 0;
    std::size_t size = 0;
    std::size_t line = 0;
  };

  std::vector<Event> events;
  std::size_t slots = 0;
  std::size_t streams = 0;
};

// Reads lines of "a ID BYTES STREAM", "f ID" and "s". An error names the line.
Result<Trace> parse_trace(std::string_view text);

}  // namespace darn::core
