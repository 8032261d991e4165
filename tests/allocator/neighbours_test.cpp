// What darn does with the tap's reports.

#include <thread>

#include "support/pools.hpp"

namespace darn::testing {
namespace {

using Answer = DriverListener::Answer;

class Tapped : public ::testing::Test {
 protected:
  DriverListener& darn() const { return *rig_.gpu.listener; }
  bool make_room() const { return darn().make_room(0, kMiB); }

  Range allocation_at(Address address) const {
    DriverListener::Allocation found;
    return darn().find_allocation(address, &found) ? Range::sized(found.base, found.size) : Range{};
  }
  std::uint64_t id_at(Address address) const {
    DriverListener::Allocation found;
    darn().find_allocation(address, &found);
    return found.id;
  }

  // Returns where `range` appears once its allocation has been exported and opened.
  Range pass_on(Range range) const {
    SegmentHandle handle{};
    Address base = 0;
    const Address start = allocation_at(range.begin).begin;
    EXPECT_EQ(darn().export_allocation(start, &handle), Answer::kDone);
    EXPECT_EQ(darn().open_allocation(0, handle, &base), Answer::kDone);
    return Range::sized(base + (range.begin - start), range.size());
  }

  Rig rig_{impatient(), {.capacity = kGiB, .tapped = true}};
};

TEST_F(Tapped, ANeighbourGetsIdleMemoryOnceItsWorkHasFinishedAndNeverWaitsForTheDevice) {
  const Range kept = rig_.allocate_busy(10 * kMiB);
  rig_.free(rig_.allocate_busy(500 * kMiB));
  const Range recorded = rig_.allocate(500 * kMiB);
  rig_.use_on(rig_.gpu.create_stream(), recorded);
  rig_.free(recorded);
  EXPECT_FALSE(make_room());
  rig_.gpu.on_query = [this] { rig_.gpu.finish_all(); };
  EXPECT_TRUE(make_room());
  EXPECT_EQ(rig_.reserved(), kept.size());
  EXPECT_FALSE(make_room());
  EXPECT_EQ(rig_.gpu.calls("synchronize"), 0U);
}

TEST_F(Tapped, ANeighbourGetsPlainSegmentsOnlyFromAnIdleDevice) {
  rig_.device().memories.set_plain({.blocks = true});
  rig_.free(rig_.allocate(100 * kMiB));
  ASSERT_TRUE(rig_.device().timeline.is_idle());
  rig_.allocate_busy(kKiB);
  EXPECT_FALSE(make_room());
  rig_.gpu.finish_all();
  EXPECT_TRUE(make_room());
  EXPECT_EQ(rig_.reserved(), kGranule);
}

TEST_F(Tapped, ANeighbourGetsNothingWhileAnyThreadHoldsTheDriver) {
  rig_.free(rig_.allocate(100 * kMiB));
  rig_->gate().hold();
  EXPECT_FALSE(make_room());
  std::jthread([this] { EXPECT_FALSE(make_room()); }).join();
  must(rig_->gate().resume());
  EXPECT_TRUE(make_room());
}

TEST_F(Tapped, ACallbackUnderTheLockIsNotLetIn) {
  const StreamHandle stream = rig_.gpu.create_stream();
  rig_.free(rig_.allocate(100 * kMiB, stream));
  const Range block = rig_.allocate(kKiB);
  static std::function<void()> meddle;
  int calls = 0;
  meddle = [&] {
    ++calls;
    EXPECT_FALSE(make_room());
    EXPECT_FALSE(darn().stream_will_end(0, stream));
    EXPECT_TRUE(allocation_at(block.begin).empty());
  };
  rig_->add_callbacks({.on_event = [](void* /*user*/, const darn_event* /*event*/) { meddle(); }});
  rig_.allocate(kKiB);
  EXPECT_GT(calls, 0);
  meddle = [] {};
}

TEST_F(Tapped, ACaptureThatNeverCallsDarnSurvivesAndKeepsTheBlocksThatWereLive) {
  const Range used = rig_.allocate(100 * kMiB);
  const StreamHandle library = rig_.gpu.create_stream();
  const StreamHandle other = rig_.gpu.create_stream();
  rig_.gpu.begin_capture(library);
  rig_.free(rig_.allocate(50 * kMiB));
  rig_.allocate(50 * kMiB, other);
  EXPECT_FALSE(make_room());
  EXPECT_TRUE(rig_.gpu.end_capture(library));

  const auto bytes = rig_.gpu.physical(used);
  rig_.free(used);
  EXPECT_NE(rig_.gpu.physical(rig_.allocate(100 * kMiB, other)), bytes);
  EXPECT_EQ(rig_.gpu.physical(used), bytes);
}

TEST_F(Tapped, MemoryThatIsKeptForAGraphGoesToANeighbourOnlyIfNothingElseWillDo) {
  const Range used = rig_.allocate(100 * kMiB);
  const StreamHandle other = rig_.gpu.create_stream();
  rig_.gpu.begin_capture(other);
  rig_.gpu.end_capture(other);
  rig_.free(rig_.allocate(50 * kMiB, other));
  rig_.free(used);
  EXPECT_TRUE(make_room());
  EXPECT_EQ(rig_.reserved(), used.size());
  EXPECT_TRUE(make_room());
  EXPECT_EQ(rig_.reserved(), 0U);
}

TEST_F(Tapped, ANeighbourDoesNotWaitForALockThatIsHeldAcrossAWait) {
  rig_.free(rig_.allocate(100 * kMiB));
  const Call call(rig_.device().lock);
  std::jthread([this] {
    EXPECT_FALSE(make_room());
    EXPECT_TRUE(allocation_at(kGranule).empty());
  }).join();
}

TEST(TappedWithAHook, ANeighbourGetsNoSegmentThatItsOwnFreeWouldHaveToRelease) {
  Rig rig(with("plain_blocks:on"), {.tapped = true, .quirks = {.segments_are_hooked = true}});
  rig.free(rig.allocate(100 * kMiB));
  EXPECT_FALSE(rig.gpu.listener->make_room(0, kMiB));
}

TEST_F(Tapped, AStreamIsAskedWhileAnotherGpuCaptures) {
  const StreamHandle stream = rig_.gpu.create_stream();
  rig_.free(rig_.allocate(kKiB, stream));
  rig_.gpu.sees_capture_elsewhere = true;
  rig_.second_gpu.begin_capture(rig_.second_gpu.create_stream());
  for (int round = 0; round < 2; ++round) {
    const std::size_t questions = rig_.gpu.calls("inspect");
    rig_.free(rig_.allocate(kKiB, stream));
    EXPECT_GT(rig_.gpu.calls("inspect"), questions);
  }
}

TEST_F(Tapped, AWarmStreamAsksTheDriverNothingYetItsCaptureIsNoticed) {
  const StreamHandle stream = rig_.gpu.create_stream();
  rig_.free(rig_.allocate(10 * kMiB, stream));
  const std::size_t calls = rig_.gpu.calls();
  rig_.free(rig_.allocate(10 * kMiB, stream));
  EXPECT_EQ(rig_.gpu.calls(), calls);

  rig_.gpu.begin_capture(stream);
  const Range temporary = rig_.allocate(10 * kMiB, stream);
  rig_.free(temporary);
  EXPECT_TRUE(rig_.gpu.end_capture(stream));
  rig_.gpu.destroy_stream(stream);
  must(rig_.device().reclaimer.trim());
  EXPECT_NE(rig_.gpu.physical(rig_.allocate(10 * kMiB, rig_.gpu.create_stream())),
            rig_.gpu.physical(temporary));
}

TEST_F(Tapped, EachCaptureReusesTheMemoryOfTheDeadGraphBeforeIt) {
  rig_.device();
  const StreamHandle same = rig_.gpu.create_stream();
  for (int round = 0; round < 8; ++round) {
    const StreamHandle stream = round < 4 ? same : rig_.gpu.create_stream();
    if (stream == same) rig_.gpu.launch(kMain, {});  // so no fence finishes
    rig_.gpu.begin_capture(stream);
    rig_.free(rig_.allocate(64 * kMiB, stream));
    EXPECT_TRUE(rig_.gpu.end_capture(stream));
    EXPECT_EQ(rig_.reserved(), 64 * kMiB) << round;
    if (round == 3) rig_.gpu.finish_all();
    rig_.gpu.destroy_graphs();
  }
}

TEST_F(Tapped, AStreamThatJoinsACaptureLateIsNotWarm) {
  const StreamHandle origin = rig_.gpu.create_stream();
  const StreamHandle joiner = rig_.gpu.create_stream();
  rig_.device().router.announce_capture();
  rig_.gpu.begin_capture(origin);
  rig_.free(rig_.allocate(10 * kMiB, joiner));
  rig_.gpu.wait_for(joiner, origin);
  const Range temporary = rig_.allocate(10 * kMiB, joiner);
  rig_.free(temporary);
  EXPECT_TRUE(rig_.gpu.end_capture(origin));
  must(rig_.device().timeline.end_capture());
  EXPECT_NE(rig_.allocate(10 * kMiB, joiner), temporary);
}

TEST_F(Tapped, AUseOnALibrarysStreamWaitsForThatStreamAlone) {
  const StreamHandle library = rig_.gpu.create_stream();
  rig_.gpu.launch(rig_.gpu.create_stream(), rig_.allocate(kKiB));  // it never finishes
  const Range block = rig_.allocate(100 * kMiB);
  rig_.use_on(library, block);
  rig_.free(block);
  rig_.gpu.finish(library);
  EXPECT_EQ(rig_.allocate(100 * kMiB), block);

  rig_.use_on(library, block);
  rig_.gpu.destroy_stream(library);
  rig_.free(block);
  EXPECT_NE(rig_.allocate(100 * kMiB), block);
}

TEST_F(Tapped, AGraphsFreedActivationsPassWholeUnderOneHandle) {
  const StreamHandle stream = rig_.vouched_stream();
  const darn_pool_id pool{0, 1};
  must(rig_.device().pools.retain(pool, nullptr));
  must(rig_.device().router.begin_route(std::make_shared<Route>(pool, darn_route{.for_capture = 1})));
  const Range large = rig_.allocate(40 * kMiB, stream);
  rig_.free(large);
  const Range first = rig_.allocate(4 * kMiB, stream);
  const Range second = rig_.allocate(4 * kMiB, stream);
  rig_.free(second);
  must(rig_.device().router.end_route(pool));

  for (const Range buffer : {large, first, second}) {
    EXPECT_EQ(allocation_at(buffer.begin), large);
    EXPECT_EQ(rig_.gpu.physical(pass_on(buffer)), rig_.gpu.physical(buffer));
  }
  EXPECT_EQ(rig_.gpu.calls("import_page"), rig_.gpu.calls("create_page") - 1);  // one page was a trial
}

TEST_F(Tapped, AnAllocationsIdChangesWithAnyPageBehindIt) {
  rig_.allocate(3 * kMiB);
  const Range block = rig_.allocate(20 * kMiB);
  rig_.allocate(kMiB + kKiB);
  const std::uint64_t id = id_at(block.begin);
  rig_.free(block);
  EXPECT_TRUE(allocation_at(block.begin).empty());
  ASSERT_EQ(rig_.allocate(20 * kMiB), block);
  EXPECT_EQ(id_at(block.end - 1), id);

  const InTag scope(*rig_, "kv");
  const Range tagged = rig_.allocate(20 * kMiB);
  const std::uint64_t awake = id_at(tagged.begin);
  must(rig_->sleep("kv", false));
  must(rig_->wake("kv"));
  EXPECT_NE(id_at(tagged.begin), awake);
}

}  // namespace
}  // namespace darn::testing
