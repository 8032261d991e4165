// A pool that has a heap and plain segments at once.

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

}  // namespace
}  // namespace darn::testing
