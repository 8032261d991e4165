#include "heap/sleeves.hpp"

#include <algorithm>
#include <ranges>

namespace darn::core {
namespace {

// A sleeve's addresses allow its block to grow this many times over.
constexpr std::size_t kReach = 16;

// On average half a page of each sleeve is unused, which is about 2% of the cache. A heap that has
// already spent much of its time on stitches takes larger pages.
constexpr std::size_t kPagesPerBlock = 24;
constexpr std::size_t kPagesPerBlockInDebt = 10;

// The heap must be this many times as large as a spare.
constexpr std::size_t kLeastBlocks = 12;

// Free pages of up to `largest`, from the smallest holes first, since those are of least use to other
// requests. It looks at a few dozen holes, or at as many as give `wanted` bytes.
std::vector<Page> free_pages(const Space& space, const PageTable& pages, std::size_t largest,
                             std::size_t wanted) {
  constexpr std::size_t kUsualHoles = 64;
  std::vector<Page> found;
  std::size_t holes = 0;
  std::size_t bytes = 0;
  space.for_each_large_hole(Zone::kLarge, [&](const Block* hole) {
    for (const Page& page : pages.pages_in(pages.whole_pages(hole->range()))) {
      if (page.home.size() <= largest) bytes += found.emplace_back(page).home.size();
    }
    return ++holes < kUsualHoles || (bytes < wanted && hole->size >= wanted / kUsualHoles);
  });
  std::ranges::reverse(found);
  return found;
}

// Takes pages in their order, but ends with the smallest that covers the rest, as soon as that leaves no more
// than `tolerance` unused. Afterwards `missing` is what the pages could not cover.
std::vector<Page> choose_pages(std::vector<Page> free, std::size_t& missing, std::size_t tolerance) {
  std::vector<Page> chosen;
  while (missing > 0 && !free.empty()) {
    const auto excess = [missing](const Page& page) { return page.home.size() - missing; };  // or it wraps
    const auto is_short = [missing](const Page& page) { return page.home.size() < missing; };
    auto next = std::ranges::min_element(free, {}, excess);
    if (const auto first = std::ranges::find_if(free, is_short);
        first != free.end() && excess(*next) > tolerance)
      next = first;
    missing -= std::min(missing, chosen.emplace_back(*next).home.size());
    free.erase(next);
  }
  return chosen;
}

}  // namespace

[[gnu::noinline]] void Sleeves::note_block(std::size_t size, std::size_t occupied) {
  creeps_[0].note(size, !creeps_[1].covers(size));
  creeps_[1].note(size, !creeps_[0].covers(size));
  if (creeps_[0].is_steady() || creeps_[1].is_steady()) {
    state_.peak = std::max(state_.peak, occupied);
    if (is_rising(size)) note_copy(size, occupied);
    return;
  }
  state_ = {};
  if (--blocks_to_watch_ == 0) *this = {};
}

// A beam search may copy its whole cache before it frees any of it. A few spares cannot serve that.
void Sleeves::note_copy(std::size_t size, std::size_t occupied) {
  constexpr std::size_t kMostPiledUp = 8;
  const bool piles_up = occupied >= std::exchange(state_.last_occupied, occupied) + size / 2;
  state_.piled_up = piles_up ? state_.piled_up + 1 : 0;
  if (state_.piled_up > kMostPiledUp) give_up();
}

// Blocks below the least size would waste too much of their last page.
void Sleeves::note_mappings(std::size_t count) {
  constexpr std::size_t kLeastSize = 16 * kMiB;
  constexpr std::size_t kWatchedBlocks = 8192;
  state_.mappings += count;
  watched_from_ = kLeastSize;
  blocks_to_watch_ = kWatchedBlocks;
}

std::size_t Sleeves::least_steady_size() const {
  std::size_t least = SIZE_MAX;
  for (const Creep& creep : creeps_) least = creep.is_steady() ? std::min(least, creep.size()) : least;
  return least;
}

// Many blocks of the size must be active at once. If only temporaries grow, their spares would be idle just
// when other blocks need the room. And the first sleeves are made of the heap's present pages, so few of
// those may be larger than a block. Counting both takes a while, so it is done only now and then.
bool Sleeves::would_help(const PageTable& pages, const BlockTable& active) {
  constexpr std::size_t kEnoughMappings = 200;
  constexpr std::size_t kLeastAlike = 16;
  constexpr std::size_t kCoarseShare = 16;
  if (state_.phase != Phase::kWaiting || state_.mappings < kEnoughMappings) return false;
  const std::size_t size = least_steady_size();
  state_.mappings = 0;
  if (size > pages.bytes() / kLeastBlocks) return false;
  std::size_t alike = 0;
  active.for_each([&](const Block* block) { alike += size - block->size <= size / 16 ? 1 : 0; });
  if (alike < kLeastAlike) return false;
  std::size_t coarse = 0;
  for (const Page& page : pages.pages_in(pages.addresses()))
    coarse += page.home.size() > size ? page.home.size() : 0;
  return coarse <= pages.bytes() / kCoarseShare;
}

// A program that opens twice as many sleeves as the heap could hold is not reusing them.
void Sleeves::start(const PageTable& pages, bool in_debt) {
  state_ = {.phase = Phase::kUsed,
            .pages_per_block = in_debt ? kPagesPerBlockInDebt : kPagesPerBlock,
            .largest = pages.bytes() / kLeastBlocks,
            .openings_left = 2 * pages.bytes() / least_steady_size()};
}

// Takes the newest spare of about the right size. A spare that is passed over for long is given up.
Block* Sleeves::choose_spare(Space& space, std::size_t size) {
  constexpr std::size_t kLongestWait = 16;
  if (!space.spares().empty() && ++state_.oldest_waits > kLongestWait) {
    space.dissolve_spare(space.spares().front());
    state_.oldest_waits = 0;
  }
  for (Block* spare : space.spares() | std::views::reverse) {
    if (spare->size < size / 4 * 3 || spare->size > 2 * size) continue;
    if (spare == space.spares().front()) state_.oldest_waits = 0;
    if (size <= spare->view->addresses.size() / 2) return spare;
    space.dissolve_spare(spare);
    break;
  }
  return nullptr;
}

// Holes that other requests need at the peak of each step are left to them, since those requests would
// otherwise be stitched, and would bring their large pages into the sleeves.
Plan Sleeves::plan(Space& space, const PageTable& pages, std::size_t size) {
  constexpr std::size_t kMarginShare = 64;
  state_.largest = std::max(state_.largest, pages.bytes() / kLeastBlocks);
  Block* spare = choose_spare(space, size);
  const std::size_t held = spare == nullptr ? 0 : spare->size;
  if (held >= size) return {space.fill_sleeve(*spare->view, spare, {}, size)};

  const std::size_t page_size =
      std::max(kGranule, round_down(size / state_.pages_per_block + kGranule / 2, kGranule));
  const bool has_surplus =
      spare == nullptr || pages.bytes() - pages.bytes() / kMarginShare >= state_.peak + page_size;
  std::size_t missing = size - held;
  Plan plan;
  plan.unmapped.pages =
      choose_pages(free_pages(space, pages, has_surplus ? size : page_size, missing), missing, page_size);
  if (missing > 0)
    return {.growth = round_up(missing, page_size), .page_size = page_size, .is_optional = true};

  if (spare == nullptr) {
    plan.unmapped.view = std::make_unique<View>();
    plan.unmapped.view->addresses = {0, round_up(kReach * size, kGranule)};
    plan.unmapped.view->is_sleeve = true;
    if (state_.openings_left-- == 0) give_up();
  } else {
    for (const Page& page : plan.unmapped.pages) state_.peak += page.home.size();
  }
  View& sleeve = spare == nullptr ? *plan.unmapped.view : *spare->view;
  plan.block = space.fill_sleeve(sleeve, spare, plan.unmapped.pages, size);
  return plan;
}

}  // namespace darn::core
