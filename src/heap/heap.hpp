#pragma once

#include <cstddef>
#include <vector>

#include "heap/block_starts.hpp"
#include "heap/page_sizes.hpp"
#include "heap/page_table.hpp"
#include "heap/plan.hpp"
#include "heap/space.hpp"
#include "heap/stitch_budget.hpp"
#include "heap/stitch_plan.hpp"
#include "heap/view_cache.hpp"

namespace darn::core {

// A reserved address range, the pages behind it, and the views of those pages. Its holes and blocks are in
// the Spaces of the arenas and the commons. A Heap only plans and records what is mapped; HeapMemory makes
// the driver calls.
class Heap {
 public:
  Heap(Range addresses, ViewLimits limits) : pages_(addresses), views_(pages_, limits), starts_(addresses) {}

  PageTable& pages() { return pages_; }
  const PageTable& pages() const { return pages_; }
  ViewCache& views() { return views_; }
  const ViewCache& views() const { return views_; }
  const BlockStarts& starts() const { return starts_; }
  PageSizes& page_sizes() { return page_sizes_; }
  StitchBudget& stitch_budget() { return stitch_budget_; }

  // Both plan a request in the large zone that Space::find() could not serve. The top of `space` must be set
  // to the heap's end. plan() tries the top, the cached views and the idle small zone, and then chooses
  // between a new stitch and growth. plan_from_holes() is called after growth. It skips the cached views, and
  // asks for more growth only if the holes are too small even when stitched.
  Plan plan(Space& space, std::size_t size, Effort effort);
  Plan plan_from_holes(Space& space, std::size_t size, Effort effort);

  // The pages that a block touches, in its order, and its offset in the first.
  std::pair<std::vector<Page>, std::size_t> pages_under(Range range) const;

 private:
  Block* reuse(Space& space, std::size_t size);

  PageTable pages_;
  ViewCache views_;
  BlockStarts starts_;
  PageSizes page_sizes_{pages_};
  StitchBudget stitch_budget_{views_, page_sizes_};
};

}  // namespace darn::core
