// See Note [Time against memory]. Time is counted here in calls to the driver.

#include <random>

#include "support/pools.hpp"

namespace darn::testing {
namespace {

constexpr FakeGpu::Options kLargeCard{.capacity = 80 * kGiB};

std::size_t peak_reserved(Rig& rig) { return static_cast<std::size_t>(rig.stats().reserved_bytes.all.peak); }

double peak_over_live(Rig& rig) {
  return static_cast<double>(peak_reserved(rig)) / static_cast<double>(rig.stats().live_bytes.all.peak);
}

// Large blocks of ever new sizes come and go among 1,000 MiB of holes of 4 MiB. Returns the mappings made.
std::size_t stitch_new_sizes(Rig& rig) {
  rig.make_holes(250, 4 * kMiB);
  const std::size_t before = rig.gpu.calls("map");
  std::mt19937 random(1);
  std::array<Range, 4> blocks;
  for (int i = 0; i < 600; ++i) {
    Range& block = blocks.at(random() % blocks.size());
    rig.free(block);
    block = rig.allocate(40 * kMiB + random() % (200 * kMiB));
  }
  for (const Range block : blocks) rig.free(block);
  return rig.gpu.calls("map") - before;
}

TEST(StitchBudget, ACacheThatGrowsByCopyingNeedsNoStitchAndOneBlockOfSlack) {
  Rig rig;
  std::array<Range, 40> cache;
  for (std::size_t tokens = 300; tokens < 500; ++tokens) {
    for (Range& block : cache) rig.free(std::exchange(block, rig.allocate(tokens * 80 * kKiB)));
  }
  EXPECT_EQ(rig.stats().stitches, 0);
  EXPECT_LE(peak_over_live(rig), 1.03);
}

TEST(StitchBudget, AGraphsPoolGetsNoSlack) {
  Rig rig;
  const StreamHandle stream = rig.vouched_stream();
  capture(rig, stream, kPool, [&] {
    std::array<Range, 8> cache;
    for (std::size_t tokens = 300; tokens < 310; ++tokens) {
      for (Range& block : cache) rig.free(std::exchange(block, rig.allocate(tokens * 512 * kKiB, stream)));
    }
  });
  EXPECT_LE(peak_over_live(rig), 1.05);
}

TEST(StitchBudget, SizesThatNeverRepeatEndInGrowth) {
  Rig rig;
  EXPECT_LT(stitch_new_sizes(rig), 7000U);
  EXPECT_GT(peak_over_live(rig), 1.1);
}

TEST(StitchBudget, AnotherStreamsIdleMemoryDoesNotCountAsNeed) {
  Rig rig;
  rig.free(rig.allocate(2 * kGiB));
  const StreamHandle stream = rig.vouched_stream();
  const Range anchor = rig.allocate(400 * kMiB, stream);
  for (int i = 0; i < 2; ++i) rig.free(rig.allocate(1600 * kMiB, i == 0 ? kMain : stream));
  rig.free(anchor);
  std::array<Range, 128> blocks;
  for (Range& block : blocks) block = rig.allocate(15 * kMiB, stream);
  for (std::size_t i = 0; i < blocks.size(); i += 2) rig.free(blocks.at(i));
  for (int i = 0; i < 30; ++i) rig.allocate(16 * kMiB, stream);
  EXPECT_LE(peak_reserved(rig), 2 * kGiB + 64 * kMiB);
}

TEST(StitchBudget, LeastMemoryLiftsIt) {
  Rig rig(with("least_memory:on"));
  EXPECT_GT(stitch_new_sizes(rig), 7000U);
  EXPECT_LT(peak_over_live(rig), 1.01);
}

TEST(StitchBudget, NeitherTheLimitNorAFullCardMakesItFailARequest) {
  constexpr std::size_t kRoom = 1530 * kMiB;
  Rig limited(with("limit:1530MiB"));
  Rig full(impatient(), {.capacity = kRoom});
  for (Rig* rig : {&limited, &full}) {
    EXPECT_GT(stitch_new_sizes(*rig), 7000U);
    EXPECT_EQ(rig->stats().recoveries, 0);
  }
}

TEST(StitchBudget, SlackLeavesAMarginOnTheCardForOtherLibraries) {
  constexpr std::size_t kCard = 1800 * kMiB;
  Rig rig(impatient(), {.capacity = kCard});
  stitch_new_sizes(rig);
  EXPECT_GT(peak_over_live(rig), 1.1);
  EXPECT_LE(peak_reserved(rig), kCard - kCard / 32);
}

TEST(StitchBudget, RequestsPayOffTheDebt) {
  Rig rig;
  stitch_new_sizes(rig);
  for (int i = 0; i < 300'000; ++i) must(rig->free(must(rig->allocate(0, kKiB, kMain))));
  const std::size_t reserved = rig.reserved();
  rig.allocate(reserved - 600 * kMiB);
  EXPECT_EQ(rig.reserved(), reserved);
}

TEST(PageSizes, ManyMediumBlocksEndInLargePagesUnlessTheCardIsShared) {
  const auto pages = [](const char* settings) {
    Rig rig(with(settings), kLargeCard);
    for (int i = 0; i < 6000; ++i) must(rig->allocate(0, 2 * kMiB, kMain));
    EXPECT_LT(peak_over_live(rig), 1.002);
    return rig.gpu.calls("create_page");
  };
  EXPECT_LT(pages(""), 3700U);
  EXPECT_GE(pages("limit:50%"), 6000U);
  EXPECT_GE(pages("least_memory:on"), 6000U);
}

TEST(PageSizes, AProgramThatTrimsAfterEachStepRegrowsWithFewerPagesThanOneFor20MiB) {
  Rig rig;
  std::size_t pages = 0;
  for (int step = 0; step < 4; ++step) {
    const std::size_t before = rig.gpu.calls("create_page");
    std::array<Range, 100> blocks;
    for (std::size_t i = 0; i < blocks.size(); ++i)
      blocks.at(i) = rig.allocate(i % 2 == 0 ? 33 * kMiB : 17 * kMiB);
    pages = rig.gpu.calls("create_page") - before;
    for (const Range block : blocks) rig.free(block);
    must(rig.device().reclaimer.trim());
  }
  EXPECT_LT(pages, 2500 / 20);
  EXPECT_LT(peak_over_live(rig), 1.01);
}

TEST(PageSizes, OtherWorkAfterATrimThatEmptiedTheHeapGetsThePagesOfANewProcess) {
  const auto pages_for = [](Rig& rig, std::size_t count) {
    const std::size_t before = rig.gpu.calls("create_page");
    std::vector<Range> blocks(count);
    for (Range& block : blocks) block = rig.allocate(33 * kMiB);
    for (const Range block : blocks) rig.free(block);
    must(rig.device().reclaimer.trim());
    return rig.gpu.calls("create_page") - before;
  };
  Rig used;
  Rig fresh;
  for (Rig* rig : {&used, &fresh}) pages_for(*rig, 1);  // the first growth also makes a trial page
  for (const std::size_t count : {80U, 110U, 60U}) pages_for(used, count);
  EXPECT_EQ(pages_for(used, 40), pages_for(fresh, 40));
}

TEST(Views, AreEvictedAFewAtATime) {
  Settings settings = with("least_memory:on");
  settings.view_limits.mappings = 4000;
  Rig rig(settings);
  rig.make_holes(200, 4 * kMiB);
  rig.gpu.finish_all();
  std::mt19937 random(1);
  std::array<Range, 16> blocks;
  std::size_t most = 0;
  for (int i = 0; i < 1800; ++i) {
    Range& block = blocks.at(random() % blocks.size());
    rig.free(block);
    const std::size_t before = rig.gpu.calls("unmap");
    block = rig.allocate(8 * kMiB + random() % (40 * kMiB));
    most = std::max(most, rig.gpu.calls("unmap") - before);
  }
  EXPECT_GT(most, 0U);
  EXPECT_LT(most, 100U);
  EXPECT_LE(rig.stats().view_bytes, 4100 * 4 * static_cast<std::int64_t>(kMiB));
}

}  // namespace
}  // namespace darn::testing
