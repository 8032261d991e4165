#include "model/model.hpp"

#include <cstdlib>

namespace darn::testing {
namespace {

using ::testing::Contains;

constexpr int kSteps = 4000;

// DARN_MODEL_SEEDS asks for a longer run.
std::uint64_t seeds() {
  const char* text = std::getenv("DARN_MODEL_SEEDS");
  return text == nullptr ? 8 : std::strtoull(text, nullptr, 10);
}

darn_stats expect_no_violation(const Model::Options& options) {
  darn_stats stats{};
  for (std::uint64_t seed = 1; seed <= seeds(); ++seed) {
    Model model(seed, options);
    EXPECT_THAT(model.run(kSteps), IsEmpty()) << "seed " << seed;
    stats.stitches += model.stats().stitches;
    stats.hand_overs += model.stats().hand_overs;
    stats.recoveries += model.stats().recoveries;
  }
  return stats;
}

void expect_caught(const Model::Options& options) {
  for (std::uint64_t seed = 1; seed <= 4; ++seed) {
    EXPECT_THAT(Model(seed, options).run(10 * kSteps), Contains(HasSubstr("under unfinished work")))
        << "seed " << seed;
  }
}

TEST(Model, HeapIsSafeThroughStitchesHandOversAndRecoveries) {
  const darn_stats stats = expect_no_violation({});
  EXPECT_GT(stats.stitches, 100);
  EXPECT_GT(stats.hand_overs, 100);
  EXPECT_GT(stats.recoveries, 10);
}

TEST(Model, HeapIsSafeUnderALimit) {
  Model::Options options;
  options.settings.limit = {.bytes = 400 * kMiB};
  expect_no_violation(options);
}

TEST(Model, HeapIsSafeWhileViewsAreEvicted) {
  Model::Options options;
  options.settings.view_limits = {.views = 4, .mappings = 64};
  expect_no_violation(options);
}

TEST(Model, HeapIsSafeWithoutFences) {
  Model::Options options;
  options.gpu.fence = false;
  options.settings.view_limits.views = 8;
  expect_no_violation(options);
}

TEST(Model, SegmentsAreSafe) {
  Model::Options options;
  options.gpu.virtual_memory = false;
  EXPECT_GT(expect_no_violation(options).hand_overs, 100);
}

TEST(Model, CatchesHandOverBehindTheOwnersEventAlone) { expect_caught({.vouch_falsely = true}); }

TEST(Model, CatchesHandOverThatDoesNotWaitForTheFence) {
  Model::Options options;
  options.gpu.fences_lie = true;
  expect_caught(options);
}

}  // namespace
}  // namespace darn::testing
