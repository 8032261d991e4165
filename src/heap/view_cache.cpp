#include "heap/view_cache.hpp"

#include <algorithm>

namespace darn::core {
namespace {

// take_found() stops after this many holes or seams, however many there are. Trying a seam costs about 50 ns
// and mapping a new view at least 100 µs, so a longer search would cost more than it can save.
constexpr int kMostHolesSearched = 32;
constexpr int kMostSeamsSearched = 2048;

}  // namespace

View* ViewCache::containing(Address address) const {
  const auto after = by_address_.upper_bound(address);
  View* view = after == by_address_.begin() ? nullptr : std::prev(after)->second;
  return view != nullptr && view->addresses.contains(address) ? view : nullptr;
}

std::vector<View*> ViewCache::used_after(Epoch finished) const {
  std::vector<View*> used;
  for (const std::unique_ptr<View>& view : views_) {
    if (view->freed_in.load(std::memory_order_relaxed) > finished) used.push_back(view.get());
  }
  return used;
}

std::size_t ViewCache::mappings_in_use() const {
  std::size_t mappings = 0;
  for (const std::unique_ptr<View>& view : views_)
    mappings += view->users.load(std::memory_order_relaxed) == 0 ? 0 : view->slots.size();
  return mappings;
}

bool ViewCache::has_idle_view() const {
  return std::ranges::any_of(
      views_, [](const auto& view) { return view->users.load(std::memory_order_relaxed) == 0; });
}

Block* ViewCache::take(Space& space, const Recipe& recipe) {
  recipe.view->last_used = ++uses_;
  return space.take_stitched(*recipe.view, recipe.address, recipe.pieces);
}

Block* ViewCache::take_known(Space& space, std::size_t size, Address top_end) {
  const Recipe* recipe = recipes_.find(space, size, top_end);
  return recipe == nullptr ? nullptr : take(space, *recipe);
}

// The view's addresses on both sides of a seam whose memory is free.
Range ViewCache::free_stretch(const Space& space, Seam seam) {
  const std::vector<View::Run>& runs = seam.view->runs;
  const Address middle = runs[seam.index + 1].address;
  Range stretch{middle, middle};
  for (std::size_t i = seam.index + 1; i < runs.size() && stretch.end == runs[i].address; ++i) {
    if (const Block* hole = space.hole_containing(runs[i].home.begin)) {
      stretch.end += hole->range().within(runs[i].home).size();
    }
  }
  if (stretch.empty()) return stretch;
  for (std::size_t i = seam.index + 1; i > 0 && stretch.begin == runs[i - 1].range().end; --i) {
    if (const Block* hole = space.hole_containing(runs[i - 1].home.end - 1)) {
      stretch.begin -= hole->range().within(runs[i - 1].home).size();
    }
  }
  return stretch;
}

Block* ViewCache::take_found(Space& space, std::size_t size, Address born) {
  View* best_view = nullptr;
  Range best;
  int holes = 0;
  int seams = 0;
  space.for_each_large_hole(Zone::kLarge, [&](const Block* hole) {
    for (auto at = seams_.upper_bound(hole->address);
         at != seams_.end() && at->first <= hole->end() && ++seams <= kMostSeamsSearched; ++at) {
      if (at->second.view->addresses.size() < size) continue;
      const Range stretch = free_stretch(space, at->second);
      if (stretch.size() >= size && (best_view == nullptr || stretch.size() < best.size())) {
        best_view = at->second.view;
        best = stretch;
      }
    }
    return ++holes < kMostHolesSearched && seams < kMostSeamsSearched;
  });
  if (best_view == nullptr) return nullptr;
  return take(space, recipes_.add(*best_view, Range::sized(best.begin, size), born));
}

Block* ViewCache::take_new(Space& space, std::span<const Range> pieces, PlannedView& planned) const {
  View& view = *(planned.view = std::make_unique<View>());
  for (const Range piece : pieces) {
    const Range home = pages_.touched_pages(piece);
    DARN_CHECK(view.runs.empty() || (home.begin == piece.begin && !home.overlaps(view.runs.front().home)));
    view.runs.push_back({home, view.addresses.end});
    std::ranges::copy(pages_.pages_in(home), std::back_inserter(planned.pages));
    view.addresses.end += home.size();
  }
  std::vector<Range> sorted(pieces.begin(), pieces.end());
  std::ranges::sort(sorted);
  return space.take_stitched(view, pieces.front().begin - view.runs.front().home.begin, sorted);
}

void ViewCache::add(PlannedView planned, Address base, Block& block, Address born) {
  View& view = *views_.emplace_back(std::move(planned.view));
  DARN_DCHECK(block.view == &view && view.addresses.begin == 0);
  view.addresses = Range::sized(base, view.addresses.size());
  view.starts.emplace(view.addresses);
  view.last_used = ++uses_;
  by_address_[base] = &view;
  bytes_ += view.addresses.size();
  added_mappings_ = planned.pages.size();
  block.address += base;
  if (view.is_sleeve) {
    lengthen(view, planned.pages);
    return;
  }
  Address at = base;
  for (const Page& page : planned.pages) {
    view.slots.push_back({Range::sized(at, page.home.size()), page.home.begin});
    at += page.home.size();
  }
  for (std::size_t i = 0; i < view.runs.size(); ++i) {
    view.runs[i].address += base;
    if (i + 1 < view.runs.size() && !view.partial) seams_.emplace(view.runs[i].home.end, Seam{&view, i});
  }
  mappings_ += view.slots.size();
  if (!view.partial) recipes_.add(view, block.range(), born);
}

// The first run reaches back to the view's start, so that every address of the view has a home.
Block* ViewCache::add_for_one(Space& space, Block* block, PlannedView planned, Address base,
                              std::size_t offset, Epoch now) {
  View& view = *planned.view;
  view.partial = true;
  std::vector<Range> pieces = homes_of(block->view, block->range());
  for (const Range piece : pieces) {
    const Range home{piece.begin - (view.runs.empty() ? offset : 0), piece.end};
    view.runs.push_back({home, view.mapped().end});
  }
  std::ranges::sort(pieces);
  space.give(block, now);
  Block* moved = space.take_stitched(view, offset, pieces);
  add(std::move(planned), base, *moved, 0);
  return moved;
}

void ViewCache::lengthen(View& sleeve, std::span<const Page> pages) {
  DARN_DCHECK(sleeve.is_sleeve && !sleeve.partial);
  for (const Page& page : pages) {
    const View::Run run{page.home, sleeve.mapped().end};
    sleeve.slots.push_back({run.range(), page.home.begin});
    sleeve.runs.push_back(run);
  }
  mappings_ += pages.size();
  sleeve.last_used = ++uses_;
}

double ViewCache::load() const {
  return std::max(static_cast<double>(views_.size()) / static_cast<double>(limits_.views),
                  static_cast<double>(mappings_) / static_cast<double>(limits_.mappings));
}

void ViewCache::evict_some(Epoch finished, Disposal& disposal) {
  constexpr double kLowestLoad = 0.875;
  constexpr std::size_t kFewMappings = 64;
  evict(finished, kLowestLoad, std::max(kFewMappings, 2 * added_mappings_), disposal);
}

void ViewCache::evict(Epoch finished, double target_load, std::size_t enough_mappings, Disposal& disposal) {
  added_mappings_ = 0;
  // The victims end up at the back: partial views first, then the least recently used.
  std::ranges::sort(views_, std::greater(), [](const auto& v) { return v->partial ? 0 : v->last_used; });
  std::vector<std::unique_ptr<View>> evicted;
  for (std::size_t i = views_.size();
       i-- > 0 && load() > target_load && disposal.mappings.size() < enough_mappings;) {
    if (!views_[i]->is_unused(finished)) continue;
    remove(*evicted.emplace_back(std::move(views_[i])), disposal);
    views_.erase(views_.begin() + static_cast<std::ptrdiff_t>(i));
  }
  if (!evicted.empty()) forget_partial();
}

void ViewCache::evict_partial(Epoch finished, Disposal& disposal) {
  std::erase_if(views_, [&](const std::unique_ptr<View>& view) {
    if (!view->partial || !view->is_unused(finished)) return false;
    remove(*view, disposal);
    return true;
  });
}

void ViewCache::redate(Epoch freed_in) {
  for (const std::unique_ptr<View>& view : views_) view->redate(freed_in);
}

Status ViewCache::grant_access_again(DriverDevice& device) const {
  for (const std::unique_ptr<View>& view : views_) {
    for (const View::Slot& slot : view->slots) {
      if (!slot.asleep) DARN_TRY(device.grant_access(slot.range));
    }
  }
  return {};
}

Status ViewCache::unmap_all(PageStore& store) {
  for (const std::unique_ptr<View>& view : views_) {
    for (View::Slot& slot : view->slots) {
      if (!slot.asleep) DARN_TRY(store.unmap(slot.range));
      slot.asleep = true;
    }
  }
  return {};
}

Status ViewCache::map_all(PageStore& store) {
  for (const std::unique_ptr<View>& view : views_) {
    for (View::Slot& slot : view->slots) {
      const Range home = Range::sized(slot.home, slot.range.size());
      if (slot.asleep) DARN_TRY(store.map_side_by_side(slot.range.begin, pages_.pages_in(home)));
      slot.asleep = false;
    }
  }
  return {};
}

void ViewCache::clear(Disposal& disposal) {
  for (const std::unique_ptr<View>& view : views_) remove(*view, disposal);
  forget_partial();
  views_.clear();
}

void ViewCache::remove_aliases(Range home, Disposal& disposal) {
  bool changed = false;
  for (const std::unique_ptr<View>& view : views_) {
    const auto overlaps = [&](const View::Run& run) { return run.home.overlaps(home); };
    if (!view->partial && std::ranges::none_of(view->runs, overlaps)) continue;
    changed = changed || !view->partial;
    remove_slots(*view, home, disposal);
  }
  if (changed) forget_partial();
}

void ViewCache::remove_slots(View& view, Range home, Disposal& disposal) {
  view.partial = true;
  mappings_ -= std::erase_if(view.slots, [&](const View::Slot& slot) {
    if (!home.contains(slot.home)) return false;
    if (!slot.asleep) disposal.mappings.push_back(slot.range);
    return true;
  });
}

void ViewCache::remove(View& view, Disposal& disposal) {
  remove_slots(view, {0, UINTPTR_MAX}, disposal);
  disposal.addresses.push_back(view.addresses);
  by_address_.erase(view.addresses.begin);
  bytes_ -= view.addresses.size();
}

void ViewCache::forget_partial() {
  std::erase_if(seams_, [](const auto& entry) { return entry.second.view->partial; });
  recipes_.drop_partial();
}

}  // namespace darn::core
