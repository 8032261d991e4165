#include <unistd.h>

#include "allocator/report.hpp"
#include "support/pools.hpp"

namespace darn::testing {
namespace {

using ::testing::EndsWith;

class OutOfMemory : public ::testing::Test {
 protected:
  std::string refusal(std::size_t size) { return rig_->allocate(0, size, kMain).message(); }
  void take_outside(std::size_t size) {
    outside_ = Range::sized(must(neighbour_->allocate_segment(size)), size);
  }
  void TearDown() override { must(outside_.empty() ? Status() : neighbour_->free_segment(outside_)); }

  Rig rig_{impatient(), {.host_capacity = {}}};  // so that no message ends by offering overflow
  std::unique_ptr<DriverDevice> neighbour_ = rig_.gpu.open();
  Range outside_;
};

TEST_F(OutOfMemory, AdvisesByTheKindOfMemoryThatTheRequestWentTo) {
  rig_->begin_plain();
  rig_.free(rig_.allocate(100 * kMiB));
  const Range hole = rig_.allocate(40 * kMiB);
  rig_.allocate(2 * kMiB);
  rig_.free(hole);
  rig_.device().set_limit({.bytes = 100 * kMiB});
  rig_.device().set_headroom({.bytes = 4 * kGiB});
  EXPECT_THAT(refusal(80 * kMiB), HasSubstr("in partly used segments"));
  EXPECT_THAT(refusal(80 * kMiB), HasSubstr("Plain blocks cannot join holes"));
  must(rig_->end_plain());
  EXPECT_THAT(refusal(20 * kMiB), HasSubstr("in partly used pages"));
}

TEST_F(OutOfMemory, AccountsForEveryByte) {
  take_outside(500 * kMiB);
  const StreamHandle side = rig_.vouched_stream();
  capture(rig_, side, kPool, [&] { rig_.free(rig_.allocate(300 * kMiB, side)); });
  const Range pending = rig_.allocate(200 * kMiB);
  rig_.allocate(kGiB + kMiB);
  rig_.use_on(side, pending);
  rig_.free(pending);
  rig_.device().timeline.begin_capture();
  EXPECT_THAT(
      refusal(3 * kGiB),
      HasSubstr(
          "GPU 0 has a total capacity of 4.00 GiB of which 2.02 GiB is free. darn holds 1.49 GiB: 1.00 GiB "
          "live, "
          "200.00 MiB pending on stream " +
          format_address(static_cast<Address>(side)) +
          ", 300.00 MiB idle in graph pool (0, 1), 1024.00 KiB stranded in partly used pages and 0 bytes in "
          "idle pages. 500.00 MiB is outside darn"));

  const darn_usage usage = read_usage(rig_.device());
  EXPECT_EQ(usage.stranded_bytes, kMiB);
  EXPECT_EQ(usage.idle_bytes, 0);
  EXPECT_EQ(usage.pool_bytes, 300 * kMiB);
  EXPECT_EQ(usage.outside_bytes, 500 * kMiB);
}

TEST_F(OutOfMemory, ListsTheProcessesInPyTorchsWords) {
  rig_.gpu.processes = {{getpid() + 1, 3 * kGiB}, {getpid(), 500 * kMiB}};
  EXPECT_THAT(refusal(5 * kGiB),
              HasSubstr(concat("is free. Process ", getpid() + 1,
                               " has 3.00 GiB memory in use. Including non-PyTorch memory, this process has "
                               "500.00 MiB memory in use. darn holds")));
}

TEST(Usage, TheMostEverUsedSurvivesResets) {
  Rig rig;
  rig.free(rig.allocate(kGiB));
  const darn_usage before = read_usage(rig.device());
  EXPECT_EQ(before.idle_bytes, kGiB);
  EXPECT_GT(before.driver_ns, 0);
  must(rig.device().reclaimer.trim());
  for (int resets = 0; resets < 2; ++resets) {
    reset_peaks(rig.device());
    reset_totals(rig.device());
  }
  const darn_usage after = read_usage(rig.device());
  EXPECT_EQ(read_stats(rig.device()).live_bytes.all.peak, 0);
  EXPECT_EQ(after.most_live_bytes, kGiB);
  EXPECT_EQ(after.most_reserved_bytes, kGiB);
  EXPECT_GT(after.driver_ns, before.driver_ns);
  rig.allocate(2 * kGiB);
  EXPECT_EQ(read_usage(rig.device()).most_live_bytes, 2 * kGiB);
}

TEST_F(OutOfMemory, BlamesLiveMemoryIfNothingElseWouldHelp) {
  rig_.allocate(3 * kGiB);
  EXPECT_THAT(refusal(2 * kGiB), EndsWith("`darn run --report` shows what holds most."));
  EXPECT_THAT(refusal(5 * kGiB), EndsWith("check the size, or split the work."));
}

TEST_F(OutOfMemory, BlamesTheLimitOnlyIfTheCardHasRoom) {
  rig_.device().set_limit({.bytes = 2 * kGiB});
  rig_.allocate(2 * kGiB);
  EXPECT_THAT(refusal(kGiB), HasSubstr("Raise the limit"));
  EXPECT_THAT(refusal(3 * kGiB), HasSubstr("Keep less live"));
}

TEST_F(OutOfMemory, BlamesOtherProcesses) {
  take_outside(3 * kGiB);
  EXPECT_THAT(refusal(2 * kGiB), HasSubstr("Free what other processes"));
}

TEST_F(OutOfMemory, BlamesPoolsAndNamesOnlyTheLargest) {
  for (std::uint64_t id = 1; id <= 5; ++id) {
    must(rig_.device().pools.retain({0, id}, nullptr));
    const InPool routed(rig_, {0, id});
    rig_.free(rig_.allocate(id * 100 * kMiB));
  }
  EXPECT_THAT(refusal(3 * kGiB), HasSubstr("300.00 MiB idle in pool (0, 3), 300.00 MiB idle in 2 more"));
  EXPECT_THAT(refusal(3 * kGiB), HasSubstr("Destroy the graphs or pools"));
}

TEST_F(OutOfMemory, BlamesACaptureThatKeepsIdleMemoryOutOfReach) {
  rig_.free(rig_.allocate_busy(3 * kGiB, rig_.vouched_stream()));
  rig_.device().timeline.begin_capture();
  EXPECT_THAT(refusal(2 * kGiB), EndsWith("empty the cache before the capture."));
}

TEST_F(OutOfMemory, BlamesSurvivorsThatPinTheirPages) {
  rig_.device().set_limit({.bytes = 64 * kMiB});
  take_outside(4 * kGiB - 64 * kMiB);
  std::vector<Range> blocks(64);
  for (Range& block : blocks) block = rig_.allocate(kMiB);
  for (std::size_t i = 0; i < blocks.size(); i += 2) rig_.free(blocks[i]);
  EXPECT_THAT(refusal(8 * kMiB), HasSubstr("32.00 MiB stranded"));
  EXPECT_THAT(refusal(8 * kMiB), EndsWith("pin fewer pages."));
}

TEST_F(OutOfMemory, HeadroomStaysFreeAndIdlePagesGoFirst) {
  rig_.device().set_headroom({.bytes = kGiB});
  {
    const InPool routed(rig_, kPool);
    rig_.free(rig_.allocate_busy(2 * kGiB));
  }
  rig_.allocate(2 * kGiB);
  EXPECT_EQ(rig_.gpu.bytes_in_use(), 2 * kGiB);
  take_outside(512 * kMiB);
  rig_.allocate(512 * kMiB);
  EXPECT_THAT(refusal(kKiB),
              EndsWith("the headroom of 1024.00 MiB must stay free. Lower the setting `headroom`."));
  must(rig_->reconfigure("headroom:12.5%"));
  rig_.allocate(512 * kMiB);
  EXPECT_EQ(rig_.gpu.bytes_in_use(), 3584 * kMiB);
}

TEST(Limit, SettingItCreatesNoContextAndHoldsOnceTheDeviceIsUsed) {
  Rig rig;
  must(rig->set_limit(1, {.bytes = kGranule}));
  EXPECT_FALSE(rig.second_gpu.has_context);
  EXPECT_THAT(rig->allocate(1, 2 * kGranule, kMain).message(), HasSubstr("the limit of 2.00 MiB"));
}

}  // namespace
}  // namespace darn::testing
