#include "replay/pickle.hpp"

#include "fuzz/fuzz.hpp"

void darn::testing::try_input(std::string_view input) {
  if (const core::Status status = core::check_pickle(input); !status.ok()) check_refusal(status);
}
