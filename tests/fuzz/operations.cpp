// The input chooses the settings, the driver, each operation and each injected failure.

#include <cstdio>

#include "fuzz/fuzz.hpp"
#include "model/model.hpp"

void darn::testing::try_input(std::string_view input) {
  Choices choices({reinterpret_cast<const std::uint8_t*>(input.data()), input.size()});
  const Model::Options options = Model::Options::choose(choices);
  const std::vector<std::string> violations = Model(choices, options).run();
  for (const std::string& violation : violations) std::fprintf(stderr, "%s\n", violation.c_str());
  DARN_CHECK(violations.empty() && !::testing::Test::HasFailure());
}
