// Blocks that overflow although the card has room for a part of them.

#include <thread>

#include "support/pools.hpp"

namespace darn::testing {
namespace {

constexpr FakeGpu::Options kTappedCard{.capacity = 256 * kMiB, .tapped = true};
constexpr std::size_t kHostPage = 8 * kMiB;

class MixedBlock : public ::testing::Test {
 protected:
  // It lies in 64 MiB that are left of the card, and in 32 MiB of the host.
  Range allocate_mixed() {
    const Range block = rig.allocate_busy(96 * kMiB);
    EXPECT_EQ(rig.gpu.bytes_on_host(block), 32 * kMiB);
    return block;
  }

  Rig rig{with("overflow:1GiB,limit:192MiB"), kTappedCard};
  Range weights = rig.allocate_busy(128 * kMiB);
};

TEST_F(MixedBlock, IsOneOverflowedBlockToTheProgram) {
  const Range block = allocate_mixed();
  for (const Address inside : {block.begin, block.begin + 60 * kMiB, block.end - 1}) {
    EXPECT_EQ(to_address(must(rig->find_block(inside)).address), block.begin);
    EXPECT_EQ(rig.gpu.listener->device_overflowing_at(inside), 0);
  }
  EXPECT_THAT(rig->export_block(block.begin).message(), HasSubstr("has overflowed"));
  must(rig->enable_peer_group(std::array{0, 1}));
  EXPECT_TRUE(rig.gpu.peer_can_access(block));

  const darn_stats stats = rig.stats();
  EXPECT_EQ(stats.live_blocks.all.current, 2);
  EXPECT_EQ(stats.live_bytes.all.current, 224 * kMiB);
  EXPECT_EQ(stats.overflow_used_bytes, 32 * kMiB);
  EXPECT_EQ(stats.overflow_bytes.current, 96 * kMiB);
  EXPECT_EQ(read_usage(rig.device()).stranded_bytes, 0);
  EXPECT_THAT(rig->allocate(0, kGiB, kMain).message(), HasSubstr("darn holds 192.00 MiB: 192.00 MiB live"));
}

TEST_F(MixedBlock, UsesHolesThatShareTheirPagesWithOtherBlocks) {
  rig.free(weights);
  std::vector<Range> blocks(8);
  for (Range& block : blocks) block = rig.allocate_busy(23 * kMiB + kKiB);
  for (const std::size_t i : {1U, 3U, 5U}) rig.free(blocks[i]);
  const Range block = rig.allocate_busy(100 * kMiB + 3 * kKiB);
  EXPECT_LT(rig.gpu.bytes_on_host(block), 52 * kMiB);
  for (const std::size_t i : {0U, 2U, 4U, 6U, 7U}) {
    for (const Range bytes : rig.gpu.physical(blocks[i])) {
      for (const Range own : rig.gpu.physical(block)) EXPECT_FALSE(own.overlaps(bytes));
    }
  }
  EXPECT_EQ(rig->find_block(block.begin - 1).code(), DARN_INVALID_POINTER);
}

TEST_F(MixedBlock, LeavesASmallRestOfTheCardToOtherRequests) {
  EXPECT_EQ(rig.gpu.bytes_on_host(rig.allocate(300 * kMiB)), 300 * kMiB);
  EXPECT_FALSE(rig.gpu.is_on_host(rig.allocate(64 * kMiB)));
}

TEST_F(MixedBlock, TakesNoMoreOfTheCardThanLaterRequestsCanGetOnTheHost) {
  for (const std::size_t spare : {4 * kMiB, 32 * kMiB}) {
    must(rig->reconfigure(concat("overflow:", 96 * kMiB + spare)));
    const Range block = rig.allocate(96 * kMiB);
    EXPECT_EQ(rig.gpu.bytes_on_host(block), 96 * kMiB - round_down(spare, kHostPage));
    for (const Range each : {rig.allocate(32 * kMiB), rig.allocate(32 * kMiB), block}) rig.free(each);
  }
}

TEST_F(MixedBlock, LeavesTheMarginOfTheCardFree) {
  must(rig->reconfigure("limit:100%"));
  EXPECT_EQ(rig.gpu.bytes_on_host(rig.allocate(160 * kMiB)), 32 * kMiB + kHostPage);
}

TEST_F(MixedBlock, GivesTheCardBackToItsStreamWithoutAWait) {
  const Range block = allocate_mixed();
  const std::size_t waits = rig.gpu.calls("synchronize");
  rig.free(block);
  rig.free(allocate_mixed());
  EXPECT_FALSE(rig.gpu.is_on_host(rig.allocate(64 * kMiB)));
  EXPECT_EQ(rig.gpu.calls("synchronize"), waits);
}

TEST_F(MixedBlock, IsWaitedForWhileItsRecordedUsesKeepTheCard) {
  const StreamHandle side = rig.vouched_stream();
  const auto make_pending = [&] {
    const Range block = allocate_mixed();
    rig.gpu.wait_for(side, kMain);
    rig.use_on(side, block);
    rig.free(block);
  };
  make_pending();
  EXPECT_EQ(read_usage(rig.device()).stranded_bytes, 0);
  EXPECT_THAT(rig->allocate(0, 2 * kGiB, kMain).message(),
              HasSubstr("192.00 MiB: 128.00 MiB live, 64.00 MiB pending"));
  const Range next = rig.allocate(64 * kMiB);  // the GPU checks that it is not under that use
  EXPECT_FALSE(rig.gpu.is_on_host(next));
  rig.free(next);
  make_pending();
  must(rig.device().reclaimer.trim(darn_pool_id{}));
  EXPECT_EQ(rig.reserved(), 128 * kMiB);
}

// A growth needs a second round because another stream has taken a hole. A mixed block uses the first
// round's pages meanwhile, and then the second round fails.
TEST_F(MixedBlock, KeepsAFailingGrowthFromReleasingPagesThatItHasUsed) {
  rig.free(rig.allocate(300 * kMiB));
  must(rig->reconfigure("limit:100%"));
  const StreamHandle side = rig.vouched_stream();
  const Range hole = rig.allocate(20 * kMiB, side);
  rig.allocate(kGranule, side);
  rig.free(hole);
  {
    Call call(rig.device().lock);
    must(rig.device().reclaimer.drain(call));
  }
  const std::size_t before = rig.reserved();
  int rounds = 0;
  const auto meanwhile = [&] {
    if (rounds == 0) {
      ++rounds;
      rig.allocate(20 * kMiB, side);
    } else if (rounds == 1 && rig.reserved() > before) {
      ++rounds;
      must(rig->reconfigure(concat("limit:", rig.reserved())));
      const Range block = rig.allocate_busy(64 * kMiB);
      EXPECT_EQ(rig.gpu.bytes_on_host(block), 24 * kMiB);
      rig.free(block);
      rig.gpu.fail_after(0, DARN_OUT_OF_MEMORY);
    }
  };
  rig.gpu.before_call = [&, grower = std::this_thread::get_id()](std::string_view call) {
    if (std::this_thread::get_id() == grower && call == "create_page") std::jthread(meanwhile).join();
  };
  rig.allocate(60 * kMiB);
  rig.gpu.before_call = nullptr;
  EXPECT_EQ(rounds, 2);
}

TEST_F(MixedBlock, StaysMappedAndOnItsStreamForAGraphThatUsesIt) {
  const Range block = allocate_mixed();
  const std::vector<Range> bytes = rig.gpu.physical(block);
  const StreamHandle side = rig.vouched_stream();
  capture(rig, side, kPool, [] {});
  rig.free(block);
  must(rig->reconfigure("limit:100%"));
  must(rig.device().timeline.synchronize());
  const Range elsewhere = rig.allocate(32 * kMiB, side);
  for (const Range own : bytes) EXPECT_FALSE(own.overlaps(rig.gpu.physical(elsewhere).front()));
  rig.free(rig.allocate(200 * kMiB));  // a new view evicts those that are unused
  EXPECT_EQ(rig.gpu.physical(block), bytes);
}

TEST_F(MixedBlock, IsUnmappedBeforeItsPagesOnTheCardAreReleased) {
  rig.free(allocate_mixed());
  must(rig.device().reclaimer.trim(darn_pool_id{}));
  EXPECT_EQ(rig.gpu.bytes_in_use(), 128 * kMiB);
  EXPECT_EQ(rig.gpu.host_bytes_in_use(), 96 * kMiB);
}

TEST_F(MixedBlock, LeavesFewViewsBehind) {
  for (int step = 0; step < 20; ++step) {
    rig.free(allocate_mixed());
    rig.gpu.finish_all();
  }
  EXPECT_LE(rig.stats().views, 3);
}

TEST_F(MixedBlock, ComesAndGoesBesideTrimsOfEitherHeap) {
  std::atomic<int> mixed{0};
  std::vector<std::jthread> threads(3);
  for (std::size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i, stream = rig.vouched_stream()] {
      for (std::size_t round = 0; round < 40; ++round) {
        const Range block = rig.allocate_busy((70 + round % 5 * 3) * kMiB, stream);
        mixed += rig.gpu.bytes_on_host(block) < block.size() ? 1 : 0;
        rig.free(block);
        must(rig.device().reclaimer.trim(round % 3 == i ? std::nullopt : std::optional(darn_pool_id{})));
      }
    });
  }
  threads.clear();
  EXPECT_GT(mixed, 0);
}

}  // namespace
}  // namespace darn::testing
