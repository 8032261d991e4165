#include "heap/heap.hpp"

#include <algorithm>
#include <limits>

namespace darn::core {
namespace {

// Once many small blocks have gone, large ones may use their memory. A few idle granules are left alone until
// new pages have been refused, because small blocks would soon need them again.
Block* find_in_idle_small_zone(const Space& space, std::size_t size, Effort effort) {
  constexpr std::size_t kLeastHole = 64 * kMiB;
  const std::size_t least = effort == Effort::kUtmost ? size : std::max(size, kLeastHole);
  Block* top = space.top(Zone::kSmall);
  return top != nullptr && top->size >= least ? top : space.find(least, Zone::kSmall);
}

// The size of about the largest hole in the large zone, apart from its top, or 0 if none has a granule.
std::size_t largest_but_top(const Space& space) {
  std::size_t largest = 0;
  space.for_each_large_hole(Zone::kLarge, [&](const Block* hole) {
    if (hole != space.top(Zone::kLarge)) largest = hole->size;
    return largest == 0;
  });
  return largest;
}

std::size_t count_pages(const PageTable& pages, const StitchPlan& stitch) {
  std::size_t count = 0;
  for (const Range piece : stitch.pieces) count += pages.pages_in(pages.touched_pages(piece)).size();
  return count;
}

}  // namespace

// See Note [Seniority].
Block* Heap::reuse(Space& space, std::size_t size) {
  constexpr Address kNoTop = std::numeric_limits<Address>::max();
  Block* top = space.top(Zone::kLarge);
  const bool top_fits = top != nullptr && top->size >= size;
  if (Block* block = views_.take_known(space, size, top_fits ? top->address + size : kNoTop)) return block;
  return top_fits ? space.take_front(top, size) : views_.take_found(space, size, pages_.end());
}

// See Note [Time against memory]. Whatever the debt, a stitch is not worth mapping the whole request again if
// it saves less than 1/1024 of the heap.
Plan Heap::plan(Space& space, std::size_t size, Effort effort) {
  constexpr std::size_t kNegligibleShare = 1024;
  if (Block* block = reuse(space, size)) return {block};
  if (Block* hole = find_in_idle_small_zone(space, size, effort)) return {space.take_front(hole, size)};
  const Block* top = space.top(Zone::kLarge);
  const std::size_t extension = round_up(size - (top == nullptr ? 0 : top->size), kGranule);
  // Beside sleeves no hole is part of a ring.
  const std::size_t ring_hole = space.idle_in_sleeves() > 0 ? 0 : largest_but_top(space);
  if (effort == Effort::kQuick && pages_.bytes() + extension <= stitch_budget_.tolerated_heap(ring_hole))
    return {.growth = extension, .is_optional = true};
  const StitchPlan stitch = plan_stitch(space, pages_, size, effort);
  const std::size_t shortfall = round_up(size - stitch.bytes, kGranule);
  const std::size_t negligible = effort == Effort::kUtmost ? 0 : pages_.bytes() / kNegligibleShare;
  if (shortfall + negligible >= extension) return {.growth = extension};
  if (effort == Effort::kQuick &&
      pages_.bytes() + extension <= stitch_budget_.tolerated_heap_to_save(count_pages(pages_, stitch)))
    return {.growth = extension, .is_optional = true};
  return shortfall == 0 ? plan_from_holes(space, size, effort) : Plan{.growth = shortfall};
}

Plan Heap::plan_from_holes(Space& space, std::size_t size, Effort effort) {
  if (Block* top = space.top(Zone::kLarge); top != nullptr && top->size >= size)
    return {space.take_front(top, size)};
  const StitchPlan stitch = plan_stitch(space, pages_, size, effort);
  if (const std::size_t shortfall = round_up(size - stitch.bytes, kGranule); shortfall > 0)
    return {.growth = shortfall};
  const Range first = stitch.pieces.front();
  if (stitch.pieces.size() == 1) return {space.take_range(space.hole_containing(first.begin), first)};
  Plan plan;
  plan.block = views_.take_new(space, stitch.pieces, plan.unmapped);
  return plan;
}

std::pair<std::vector<Page>, std::size_t> Heap::pages_under(Range range) const {
  const std::vector<Range> homes = homes_of(views_.containing(range.begin), range);
  std::vector<Page> pages;
  for (const Range home : homes)
    std::ranges::copy(pages_.pages_in(pages_.touched_pages(home)), std::back_inserter(pages));
  return {pages, homes.front().begin - pages.front().home.begin};
}

}  // namespace darn::core
