// What every strategy must do on every backend. It checks with real bytes, which it moves by copies alone.

#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include "api/backends.hpp"
#include "support/rig.hpp"

namespace darn::testing {
namespace {

using Bytes = std::vector<unsigned char>;

class Conformance : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override { start(""); }

  void start(const std::string& settings) {
    const auto& [backend, strategy] = GetParam();
    auto made = make_allocator(must(
        parse_settings(concat("limit:512MiB,backend:", backend, ",strategy:", strategy, ",", settings), {})));
    if (made.code() == DARN_UNAVAILABLE) GTEST_SKIP() << made.message();
    allocator = must(std::move(made));
    device = must(allocator->device(0));
    ASSERT_THAT(must(describe_device(*device)).strategy_reason, HasSubstr("it was asked for"));
    for (StreamHandle& stream : streams) stream = must(device->driver->create_stream());
    must(device->vouch_stream(streams[0], DARN_VOUCH_USES_RECORDED));
  }

  void TearDown() override {
    if (device == nullptr) return;
    validate(*device);
    must(device->reclaimer.trim());
    EXPECT_EQ(read_stats(*device).reserved_bytes.all.current, 0);
    device->retire_stream(streams[0]);
    for (const StreamHandle stream : streams) must(device->driver->destroy_stream(stream));
  }

  Range allocate(std::size_t size, StreamHandle stream = kMain) {
    return Range::sized(must(allocator->allocate(0, size, stream)), size);
  }
  void free(Range block) { must(allocator->free(block.begin)); }

  void fill(Range block, unsigned char value, StreamHandle stream = kMain) {
    const Bytes bytes(block.size(), value);
    must(allocator->copy(block.begin, to_address(bytes.data()), bytes.size(), 0, stream, true));
  }
  bool holds(Range block, unsigned char value) {
    Bytes bytes(block.size());
    must(allocator->copy(to_address(bytes.data()), block.begin, bytes.size(), 0, kMain, true));
    return bytes.front() == value && std::equal(bytes.begin() + 1, bytes.end(), bytes.begin());
  }

  void churn(unsigned seed, int rounds) {
    std::mt19937 random(seed);
    std::array<Range, 8> live{};
    const auto value_of = [&](const Range& slot) {
      return static_cast<unsigned char>(&slot - live.data() + 8 * seed);
    };
    for (int i = 0; i < rounds; ++i) {
      Range& slot = live[random() % live.size()];
      const StreamHandle stream = streams[random() % streams.size()];
      if (!slot.empty()) {
        EXPECT_TRUE(holds(slot, value_of(slot)));
        must(i % 4 == 0 ? allocator->free_on(slot.begin, 0, stream) : allocator->free(slot.begin));
      }
      slot = allocate(1 + random() % (kKiB << (random() % 14)), i % 7 == 0 ? StreamHandle::kAny : stream);
      EXPECT_EQ(slot.begin % kAlignment, 0U);
      fill(slot, value_of(slot), stream);
    }
    for (const Range block : live) free(block);
  }

  std::unique_ptr<Allocator> allocator;
  DeviceAllocator* device = nullptr;
  std::array<StreamHandle, 2> streams{};
};

TEST_P(Conformance, OverflowedBlocksKeepTheirBytes) {
  if (const Status status = device->overflow.probe(); status.code() == DARN_UNAVAILABLE)
    GTEST_SKIP() << status.message();
  must(allocator->reconfigure("limit:8MiB,overflow:128MiB"));
  churn(1, 150);
  EXPECT_GT(read_stats(*device).overflow_bytes.peak, 0);
  must(device->reclaimer.trim());
  EXPECT_EQ(read_stats(*device).overflow_bytes.current, 0);
}

TEST_P(Conformance, BlocksOnSeveralStreamsAreAlignedAndKeepTheirBytes) { churn(1, 150); }

TEST_P(Conformance, SoTheyDoUnderThreads) {
  const std::jthread other([this] { churn(2, 60); });
  churn(3, 60);
}

TEST_P(Conformance, StatisticsFollowTheBlocks) {
  const Range small = allocate(1000);
  const Range large = allocate(3 * kMiB);
  const darn_stats stats = read_stats(*device);
  EXPECT_EQ(stats.live_blocks.all.current, 2);
  EXPECT_EQ(stats.requested_bytes.all.current, 1000 + 3 * kMiB);
  EXPECT_GE(stats.reserved_bytes.all.current, stats.live_bytes.all.current);
  EXPECT_EQ(must(allocator->find_block(large.end - 1)).requested_size, 3 * kMiB);
  free(small);
  free(large);
  EXPECT_EQ(read_stats(*device).live_bytes.all.current, 0);
  EXPECT_EQ(read_stats(*device).live_bytes.all.peak, stats.live_bytes.all.current);
}

TEST_P(Conformance, RunningOutIsATypedErrorAndTheCacheGoesFirst) {
  std::vector<Range> blocks;
  blocks.reserve(4);
  for (int i = 0; i < 4; ++i) blocks.push_back(allocate(128 * kMiB, streams[1]));
  EXPECT_EQ(allocator->allocate(0, 16 * kMiB, kMain).code(), DARN_OUT_OF_MEMORY);
  for (const Range block : blocks) free(block);
  free(allocate(16 * kMiB));
  EXPECT_LE(read_stats(*device).reserved_bytes.all.peak, 512 * kMiB);
}

TEST_P(Conformance, TrimmingSparesLiveBlocks) {
  const Range before = allocate(12 * kMiB);
  const Range kept = allocate(5 * kMiB);
  fill(kept, 9);
  free(before);
  must(device->reclaimer.trim());
  EXPECT_TRUE(holds(kept, 9));
  free(kept);
}

TEST_P(Conformance, APoolsBlocksOutliveIt) {
  constexpr darn_pool_id kPool{0, 1};
  must(device->router.begin_route(std::make_shared<Route>(kPool, darn_route{})));
  const Range block = allocate(kMiB);
  must(device->router.end_route(kPool));
  fill(block, 4);
  must(device->reclaimer.trim());
  EXPECT_EQ(must(allocator->find_block(block.begin)).pool.low, kPool.low);
  EXPECT_TRUE(holds(block, 4));
  free(block);
}

TEST_P(Conformance, PinnedMemoryCarriesAsynchronousCopies) {
  const Range block = allocate(3 * kMiB, streams[0]);
  const Address staged = must(allocator->allocate_pinned(0, block.size()));
  std::memset(to_pointer(staged), 6, block.size());
  must(allocator->copy(block.begin, staged, block.size(), 0, streams[0], false));
  must(allocator->free_pinned(staged));
  must(allocator->pinned().trim());
  EXPECT_TRUE(holds(block, 6));
  EXPECT_EQ(allocator->pinned().stats().reserved_bytes.all.current, 0);
  free(block);
}

TEST_P(Conformance, CheckingFindsAnOverrunAndAWriteAfterFreeAndNothingElse) {
  TearDown();
  start("check:on,check_quarantine:64MiB");
  churn(1, 40);
  must(allocator->verify());
  if (std::get<1>(GetParam()) == "none") return;  // its freed memory is gone, not held back

  ::testing::internal::CaptureStderr();
  const Range block = allocate(3 * kMiB + 1);
  fill({block.begin, block.end + 1}, 1);
  const Range stale = allocate(3 * kMiB);
  free(stale);
  free(allocate(1));
  fill(Range::sized(stale.begin + 2 * kMiB + 5, 1), 1);
  EXPECT_THAT(allocator->verify().message(), HasSubstr("2 faults"));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::AllOf(HasSubstr("overrun: byte 3145729 "), HasSubstr("after free: byte 2097157 ")));
  free(block);
}

TEST_P(Conformance, OnlyStitchedMemorySleepsAndItKeepsItsBytes) {
  must(allocator->begin_tag("weights"));
  const Range block = allocate(9 * kMiB);
  must(allocator->end_tag());
  fill(block, 3);
  const bool stitches = std::get<1>(GetParam()) == "stitch";
  EXPECT_EQ(allocator->sleep("weights", true).code(), stitches ? DARN_OK : DARN_UNAVAILABLE);
  EXPECT_EQ(read_stats(*device).reserved_bytes.all.current == 0, stitches);
  must(allocator->wake("weights"));
  EXPECT_TRUE(holds(block, 3));
  free(block);
}

TEST_P(Conformance, BadInputIsRefused) {
  const Range block = allocate(4 * kKiB);
  EXPECT_EQ(allocator->free(block.begin + kAlignment).code(), DARN_INVALID_POINTER);
  EXPECT_EQ(allocator->allocate(0, SIZE_MAX - 100, kMain).code(), DARN_OUT_OF_MEMORY);
  EXPECT_EQ(allocate(0).begin, 0U);
  free(block);
  EXPECT_EQ(allocator->free(block.begin).code(), DARN_INVALID_POINTER);
}

INSTANTIATE_TEST_SUITE_P(All, Conformance,
                         ::testing::Combine(::testing::Values("host", "cuda", "hip"),
                                            ::testing::Values("stitch", "segments", "bins", "none")),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param);
                         });

}  // namespace
}  // namespace darn::testing
