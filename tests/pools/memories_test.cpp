// A pool that has a heap and plain segments at once.

#include <thread>

#include "support/pools.hpp"

namespace darn::testing {
namespace {

bool is_plain(Rig& rig, Range block) {
  return std::ranges::any_of(
      take_snapshot(rig.device(), {}, false).segments, [&](const SegmentLayout& layout) {
        return layout.segment.plain != 0 &&
               Range::sized(layout.segment.address, layout.segment.size).contains(block);
      });
}

TEST(Memories, ASwitchToPlainBlocksAffectsOnlyLaterRequests) {
  Rig rig;
  const Range paged = rig.allocate(kKiB);
  rig.device().memories.set_plain({.blocks = true});
  const Range plain = rig.allocate(kKiB);
  rig.device().memories.set_plain({.blocks = false});
  EXPECT_FALSE(is_plain(rig, paged));
  EXPECT_TRUE(is_plain(rig, plain));
  EXPECT_FALSE(is_plain(rig, rig.allocate(kKiB)));
  EXPECT_EQ(rig.reserved(), 2 * kGranule);
}

TEST(Memories, IdleBytesOfOneKindMakeRoomForTheOther) {
  Rig rig;
  for (const bool plain : {false, true, false}) {
    rig.device().memories.set_plain({.blocks = plain});
    rig.free(rig.allocate_busy(3 * kGiB));
    EXPECT_EQ(rig.reserved(), 3 * kGiB);
  }
}

TEST(Memories, ATagStaysOnTheHeapAndCanSleep) {
  Rig rig;
  rig.device().memories.set_plain({.blocks = true});
  const InTag tagged(*rig, "weights");
  EXPECT_FALSE(is_plain(rig, rig.allocate(kKiB)));
  EXPECT_TRUE(rig->sleep("weights", false).ok());
}

TEST(Memories, APlainScopeConcernsOnlyItsThreadAndLeavesTagsOnTheHeap) {
  Rig rig;
  for (int round = 0; round < 2; ++round) {  // the second is warm
    const Range before = rig.allocate(kKiB);
    rig->begin_plain();
    rig->begin_plain();
    must(rig->end_plain());
    EXPECT_TRUE(is_plain(rig, rig.allocate(kKiB)));
    std::jthread([&] { EXPECT_FALSE(is_plain(rig, rig.allocate(kKiB))); }).join();
    must(rig->begin_tag("kv"));
    EXPECT_FALSE(is_plain(rig, rig.allocate(kKiB)));
    must(rig->end_tag());
    must(rig->end_plain());
    EXPECT_FALSE(is_plain(rig, before));
  }
  EXPECT_THAT(rig->end_plain().message(), HasSubstr("begun no scope"));
  must(rig->sleep("kv", false));
}

TEST(Memories, TheSettingsForPlainBlocksCanChangeAtAnyTime) {
  Rig rig(with("plain_graphs:on"));
  EXPECT_FALSE(is_plain(rig, rig.allocate(kKiB)));
  must(rig.device().router.begin_route(
      std::make_shared<Route>(darn_pool_id{0, 1}, darn_route{.for_capture = 1})));
  EXPECT_TRUE(is_plain(rig, rig.allocate(kKiB)));
  must(rig.device().router.end_route({0, 1}));
  for (const bool on : {true, false}) {
    must(rig->reconfigure(on ? "plain_blocks:on" : "plain_blocks:off"));
    EXPECT_EQ(is_plain(rig, rig.allocate(kKiB)), on);
  }
}

}  // namespace
}  // namespace darn::testing
