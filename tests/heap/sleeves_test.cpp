// See Note [Sleeves].

#include <random>

#include "heap/creep.hpp"
#include "support/rig.hpp"

namespace darn::testing {
namespace {

constexpr FakeGpu::Options kRoomyCard{.capacity = 80 * kGiB};

// A cache that grows by copying, between whose steps larger blocks of a fixed size come and go.
class Decoder {
 public:
  explicit Decoder(Rig& rig) : rig_(rig) {}

  void run(int steps) {
    for (int step = 0; step < steps; ++step) {
      size_ += 128 * kKiB;
      for (Range& block : cache_) replace(block, size_);
      const Range first = rig_.allocate(kScores / 2);
      replace(scores_[0], kScores);
      const Range second = rig_.allocate(kScores);
      replace(scores_[1], kScores);
      for (const Range temporary : {second, first}) rig_.free(temporary);
    }
  }

  // As a beam search does, when it reorders its beams.
  void copy_cache() {
    const auto old = cache_;
    for (Range& block : cache_) block = rig_.allocate(size_);
    for (const Range block : old) rig_.free(block);
  }

  void end() {
    for (const Range block : cache_) rig_.free(block);
    for (const Range block : scores_) rig_.free(block);
  }

  std::size_t size() const { return size_; }

 private:
  static constexpr std::size_t kScores = 125 * kMiB + 256 * kKiB;

  void replace(Range& block, std::size_t size) { rig_.free(std::exchange(block, rig_.allocate(size))); }

  Rig& rig_;
  std::size_t size_ = 60 * kMiB;
  std::array<Range, 24> cache_;
  std::array<Range, 2> scores_;
};

// Enough steps for every block to have a sleeve.
constexpr int kWarmUp = 250;

// In 200 steps the cache grows by 600 MiB, in pages of about 4 MiB.
std::size_t mappings_after_warm_up(Rig& rig) {
  Decoder decoder(rig);
  decoder.run(kWarmUp);
  const std::size_t before = rig.gpu.calls("map");
  decoder.run(200);
  return rig.gpu.calls("map") - before;
}

TEST(Sleeves, ServeACacheThatGrowsAmongOtherBlocksWithAFewMappingsForEachNewPage) {
  Rig rig(impatient(), kRoomyCard);
  EXPECT_LT(mappings_after_warm_up(rig), 1000U);
  const darn_stats stats = rig.stats();
  EXPECT_LT(stats.reserved_bytes.all.peak, stats.live_bytes.all.peak / 10 * 11);
}

TEST(Sleeves, AreNotUsedWhereMemoryIsScarce) {
  for (const char* settings : {"least_memory:on", "limit:50%"}) {
    Rig rig(with(settings), kRoomyCard);
    EXPECT_GT(mappings_after_warm_up(rig), 1500U) << settings;
  }
}

// A sleeve has addresses for 16 times its block, so the views' addresses show how many have been opened.
TEST(Sleeves, AreGivenUpWhenTheWholeCacheIsCopiedAtOnce) {
  Rig rig(impatient(), kRoomyCard);
  Decoder decoder(rig);
  decoder.run(kWarmUp);
  const auto sleeves = [&] {
    return static_cast<std::size_t>(rig.stats().view_bytes) / (16 * decoder.size());
  };
  const std::size_t before = sleeves();
  EXPECT_GT(before, 16U);
  decoder.copy_cache();
  EXPECT_LT(sleeves(), before + 12);
}

TEST(Sleeves, CountInTheSnapshotAndNotAsLive) {
  Rig rig(impatient(), kRoomyCard);
  Decoder decoder(rig);
  decoder.run(kWarmUp);
  std::size_t shown = 0;
  for (const SegmentLayout& layout : take_snapshot(rig.device(), {}, false).segments)
    shown += layout.segment.size;
  EXPECT_EQ(shown, rig.reserved());
  const darn_stats stats = rig.stats();
  EXPECT_EQ(stats.live_bytes.all.current, stats.requested_bytes.all.current);
}

TEST(Sleeves, LeaveNothingAfterATrim) {
  Rig rig(impatient(), kRoomyCard);
  Decoder decoder(rig);
  decoder.run(kWarmUp);
  decoder.end();
  must(rig.device().reclaimer.trim());
  EXPECT_EQ(rig.reserved(), 0U);
  EXPECT_EQ(rig.stats().view_bytes, 0);
}

TEST(Sleeves, GiveUpTheirSparesAtTheLimit) {
  Rig rig(impatient(), kRoomyCard);
  Decoder decoder(rig);
  decoder.run(kWarmUp);
  decoder.end();
  const std::size_t reserved = rig.reserved();
  rig.device().set_limit({.bytes = reserved});
  rig.allocate(reserved);
  EXPECT_EQ(rig.stats().recoveries, 0);
}

TEST(Sleeves, SurviveAPageThatCannotBeMapped) {
  for (std::size_t skipped = 0; skipped < 8; ++skipped) {
    Rig rig(impatient(), kRoomyCard);
    Decoder decoder(rig);
    decoder.run(kWarmUp);
    // The size goes on rising in one spare, so the only driver calls are those that lengthen it.
    bool has_failed = false;
    rig.gpu.fail_after(skipped);
    for (std::size_t request = 0; request < 2000 && !has_failed; ++request) {
      const Result<Address> block = rig->allocate(0, decoder.size() + request / 8 * 128 * kKiB, kMain);
      has_failed = !block.ok();
      if (block.ok()) must(rig->free(*block));
    }
    EXPECT_TRUE(rig.gpu.disarm());
    decoder.run(2);
    decoder.end();
    must(rig.device().reclaimer.trim());
    EXPECT_EQ(rig.reserved(), 0U);
  }
}

TEST(Creep, FindsARisingSizeAmongFixedOnesButNoneAmongRandomOnes) {
  Creep rising;
  Creep varying;
  std::mt19937 random(1);
  for (std::size_t step = 0; step < 1000; ++step) {
    for (int block = 0; block < 8; ++block) rising.note(100 * kMiB + step * 64 * kKiB, true);
    for (const std::size_t size : {500 * kMiB, 20 * kMiB}) rising.note(size, true);
    for (int block = 0; block < 10; ++block) varying.note(16 * kMiB + random() % kGiB, true);
    EXPECT_FALSE(varying.is_steady());
  }
  EXPECT_TRUE(rising.is_steady());
  EXPECT_TRUE(rising.covers(100 * kMiB + 1000 * (64 * kKiB)));
  EXPECT_FALSE(rising.covers(170 * kMiB));
}

}  // namespace
}  // namespace darn::testing
