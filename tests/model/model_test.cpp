#include "model/model.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

namespace darn::testing {
namespace {

using ::testing::Contains;

// DARN_MODEL_SEEDS asks for a longer run.
unsigned seeds() {
  const char* text = std::getenv("DARN_MODEL_SEEDS");
  return text == nullptr ? 12 : static_cast<unsigned>(std::strtoul(text, nullptr, 10));
}

std::vector<std::uint8_t> random_bytes(unsigned seed, std::size_t count) {
  std::mt19937 random(seed);
  std::vector<std::uint8_t> bytes(count);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random());
  return bytes;
}

// Of 16 short runs.
int count_caught(const Model::Options& options) {
  const auto finds_race = ::testing::Matches(Contains(HasSubstr("under unfinished work")));
  int caught = 0;
  for (unsigned seed = 1; seed <= 16; ++seed) {
    const auto bytes = random_bytes(seed, 20'000);
    caught += finds_race(Model(Choices(bytes), options).run()) ? 1 : 0;
  }
  return caught;
}

TEST(Model, EveryOperationIsSafeByDefault) {
  std::map<std::string, std::int64_t> seen;
  for (unsigned seed = 1; seed <= seeds(); ++seed) {
    const auto bytes = random_bytes(seed, 20'000);
    Model model(Choices(bytes), {.injects_failures = seed % 2 == 0});
    ASSERT_THAT(model.run(), IsEmpty()) << "seed " << seed;
    for (const auto& [what, count] : model.successes()) seen[what] += count;
    seen["a stitch"] += model.stats().stitches;
    seen["a hand-over"] += model.stats().hand_overs;
  }
  for (const char* what : {"a stitch", "a hand-over", "a check of a refusal", "a request for an address",
                           "a use on a fork", "a replay", "a restore", "waking", "a pinned use",
                           "a capture without a route", "a check of a failed call"}) {
    EXPECT_GT(seen[what], 5) << what;
  }
}

TEST(Model, AndWithOtherSettingsAndDrivers) {
  for (unsigned seed = 1; seed <= 4 * seeds(); ++seed) {
    const auto bytes = random_bytes(seed, 8000);
    Choices choices(bytes);
    const Model::Options options = Model::Options::choose(choices);
    ASSERT_THAT(Model(choices, options).run(), IsEmpty()) << "seed " << seed;
  }
}

TEST(Model, AndWithTheTap) {
  std::int64_t rooms = 0;
  for (unsigned seed = 1; seed <= seeds(); ++seed) {
    const auto bytes = random_bytes(seed, 20'000);
    Model::Options options{.injects_failures = seed % 2 == 0};
    options.gpu.tapped = true;
    Model model(Choices(bytes), options);
    ASSERT_THAT(model.run(), IsEmpty()) << "seed " << seed;
    rooms +=
        model.successes().contains("room for a neighbour") ? model.successes().at("room for a neighbour") : 0;
  }
  EXPECT_GT(rooms, 5);
}

TEST(Model, AndWithOverflow) {
  std::map<std::string, int> seen;
  for (unsigned seed = 1; seed <= seeds(); ++seed) {
    const auto bytes = random_bytes(seed, 20'000);
    Model::Options options{.injects_failures = seed % 2 == 0};
    options.gpu.capacity = 256 * kMiB;
    options.gpu.host_capacity = (seed % 3 == 0 ? 96 : 1024) * kMiB;
    options.settings.overflow = {.bytes = 192 * kMiB};
    Model model(Choices(bytes), options);
    ASSERT_THAT(model.run(), IsEmpty()) << "seed " << seed;
    for (const auto& [what, count] : model.successes()) seen[what] += count;
  }
  EXPECT_GT(seen["an overflow"], 100);
  EXPECT_GT(seen["a mixed block"], 20);
}

TEST(Model, AndWithBatchedFreesAndATracker) {
  int batches = 0;
  for (unsigned seed = 1; seed <= 2 * seeds(); ++seed) {
    const auto bytes = random_bytes(seed, 12'000);
    Choices choices(bytes);
    Model::Options options = Model::Options::choose(choices);
    options.has_bursts = true;
    options.has_tracker = seed % 2 == 0;
    Model model(choices, options);
    ASSERT_THAT(model.run(), IsEmpty()) << "seed " << seed;
    if (const auto found = model.successes().find("a burst that leaves a batch");
        found != model.successes().end())
      batches += found->second;
  }
  EXPECT_GT(batches, 20);
}

TEST(Model, PassesWhatTheFuzzerHasFound) {
  for (const auto& finding :
       std::filesystem::directory_iterator(DARN_TESTS_FOLDER "/fuzz/seeds/operations")) {
    std::ifstream file(finding.path(), std::ios::binary);
    const std::vector<std::uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    Choices choices(bytes);
    Model::Options options = Model::Options::choose(choices);
    for (const std::size_t variant : {0U, 1U, 2U, 3U}) {
      options.gpu.tapped = variant % 2 == 1;
      options.settings.overflow = {.bytes = variant / 2 * 128 * kMiB};
      EXPECT_THAT(Model(choices, options).run(), IsEmpty()) << finding.path();
    }
  }
}

TEST(Model, CatchesHandOverBehindTheOwnersEventAlone) {
  EXPECT_GE(count_caught({.vouch_falsely = true}), 4);  // about half of the runs meet this race
}

TEST(Model, CatchesHandOverThatDoesNotWaitForTheFence) {
  Model::Options options;
  options.gpu.fences_lie = true;
  EXPECT_EQ(count_caught(options), 16);
}

}  // namespace
}  // namespace darn::testing
