#include "heap/heap.hpp"

#include <algorithm>
#include <limits>

#include "heap/stitch_plan.hpp"

namespace darn::core {
namespace {

// Note [Page size]
//
// The driver charges per page, and a peak strands about one page per hole. Pages that are a fixed share of
// the heap keep both in proportion: the waste is the same percentage for any program, and the page count
// grows only with the logarithm of its size.
//
// A large request gets larger pages than that, since a heap of such blocks has few holes and much to map. A
// young heap may stay small, so it allows itself less of this, but not none: its pages are mapped again in
// each later stitch that uses them. And no page exceeds half of its request, so that a survivor among freed
// blocks pins little more than itself.
std::size_t page_size(std::size_t request, std::size_t heap) {
  constexpr std::size_t kYoung = 3 * kGiB;
  constexpr std::size_t kLargestPage = 128 * kMiB;
  const std::size_t usual = heap / 256;
  const std::size_t most = std::max({8 * kMiB, heap / 160, (heap - std::min(heap, kYoung)) / 32});
  const std::size_t size = std::min(std::clamp(request / 8, usual, most), request / 2);
  return std::clamp(round_down(size, kGranule), kGranule, kLargestPage);
}

// A stitch maps the whole request again. That is not worth it to save less than this share of the heap.
constexpr std::size_t kSlackShare = 512;

constexpr Address kNoTop = std::numeric_limits<Address>::max();

}  // namespace

Result<std::unique_ptr<Heap>> Heap::create(Mapper& mapper, std::size_t addresses, ViewLimits limits) {
  addresses = round_up(addresses, kGranule);
  DARN_LET(base, mapper.device().reserve_addresses(addresses));
  return std::make_unique<Heap>(mapper, Range::sized(base, addresses), limits);
}

Heap::~Heap() {
  views_.clear();
  pages_.clear();
  mapper_.abandon_addresses(pages_.addresses());
}

// See Note [Seniority].
Block* Heap::reuse(Space& space, std::size_t size) {
  Block* top = space.top();
  const bool top_fits = top != nullptr && top->size >= size;
  if (Block* block = views_.take_known(space, size, top_fits ? top->address + size : kNoTop)) return block;
  return top_fits ? space.take_front(top, size) : views_.take_found(space, size, pages_.end());
}

Result<Placement> Heap::place(Space& space, std::size_t size, Growth growth) {
  if (Block* block = reuse(space, size)) return Placement{block};

  const std::size_t extension = round_up(size - (space.top() == nullptr ? 0 : space.top()->size), kGranule);
  const std::size_t shortfall = round_up(size - plan_stitch(space, pages_, size).bytes, kGranule);
  const bool worth_stitching = shortfall + pages_.bytes() / kSlackShare < extension;
  const std::size_t wanted = worth_stitching ? shortfall : extension;
  if (wanted > 0 && growth == Growth::kForbidden) return Placement{.shortfall = wanted};

  Result<Placement> placed = grow_and_place(space, size, wanted);
  if (placed.code() == DARN_OUT_OF_MEMORY && shortfall < wanted)
    return grow_and_place(space, size, shortfall);
  return placed;
}

Result<Placement> Heap::grow_and_place(Space& space, std::size_t size, std::size_t shortfall) {
  const Address born = pages_.end();
  std::vector<Range> grown;
  const auto attempt = [&]() -> Result<Block*> {
    // New pages can change which partial pages a plan may use, so one round is not always enough.
    for (;;) {
      DARN_TRY(grow(space, shortfall, page_size(size, pages_.bytes() + shortfall), grown));
      if (Block* top = space.top(); top != nullptr && top->size >= size) return space.take_front(top, size);
      const StitchPlan plan = plan_stitch(space, pages_, size);
      shortfall = round_up(size - plan.bytes, kGranule);
      if (shortfall > 0) continue;
      if (plan.pieces.size() > 1) return views_.take_new(space, plan.pieces, born);
      return space.take_range(space.hole_containing(plan.pieces.front().begin), plan.pieces.front());
    }
  };
  Result<Block*> block = attempt();
  if (block.ok()) return Placement{*block};
  for (const Range range : grown) release(space, range).ignore();
  return block.take_status();
}

Status Heap::grow(Space& space, std::size_t bytes, std::size_t page, std::vector<Range>& grown) {
  if (bytes == 0) return {};
  DARN_LET(room, pages_.find_room(bytes));
  for (const Range range : room) {
    DARN_TRY(pages_.create(range, page));
    space.add(grown.emplace_back(range), kClean);
    space.set_top(pages_.end());
  }
  return {};
}

bool Heap::owns(Address address) const {
  return pages_.addresses().contains(address) || views_.containing(address) != nullptr;
}

Status Heap::grant_access_again() {
  DARN_TRY(pages_.grant_access_again());
  return views_.grant_access_again();
}

std::pair<std::vector<Page>, std::size_t> Heap::pages_under(const Block& block) const {
  const std::vector<Range> homes =
      block.view == nullptr ? std::vector{block.range()} : block.view->homes_of(block.range());
  std::vector<Page> pages;
  for (const Range home : homes)
    std::ranges::copy(pages_.pages_in(pages_.touched_pages(home)), std::back_inserter(pages));
  return {pages, homes.front().begin - pages.front().home.begin};
}

Status Heap::release(Space& space, Range whole) {
  DARN_TRY(views_.unmap_aliases(whole));
  Range released;
  Status status = pages_.release(whole, released);
  if (!released.empty()) space.cut(space.hole_containing(released.begin), released);
  return status;
}

Status Heap::release_pages(Space& idle) {
  std::vector<Range> wholes;
  for (const Block* hole : idle.large_holes()) wholes.push_back(pages_.whole_pages(hole->range()));
  for (const Range whole : wholes) {
    if (!whole.empty()) DARN_TRY(release(idle, whole));
  }
  return {};
}

}  // namespace darn::core
