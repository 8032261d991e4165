#include "heap/page_table.hpp"

#include <algorithm>

namespace darn::core {

Range PageTable::addresses_of(Zone zone) const {
  return zone == Zone::kSmall ? small_zone_ : Range{addresses_.begin, small_zone_.begin - kGranule};
}

Address PageTable::end(Zone zone) const {
  const Range whole = addresses_of(zone);
  const auto after = pages_.lower_bound(whole.end);
  return std::max(
      {whole.begin, set_aside_to_, after == pages_.begin() ? 0 : std::prev(after)->second.home.end});
}

// The end of the zone's pages and claims.
Address PageTable::frontier(Zone zone) const {
  const auto after = claims_.lower_bound({addresses_of(zone).end, 0});
  return std::max(end(zone), after == claims_.begin() ? 0 : std::prev(after)->end);
}

Range PageTable::set_aside(std::size_t bytes) {
  const Range whole = addresses_of(Zone::kLarge);
  const Range range = Range::sized(frontier(Zone::kLarge), bytes);
  if (range.end > whole.begin + whole.size() / 2) return {};
  set_aside_to_ = range.end;
  return range;
}

bool PageTable::is_unused(Range range) const {
  const auto after = pages_.lower_bound(range.end);
  return (after == pages_.begin() || !std::prev(after)->second.home.overlaps(range)) &&
         std::ranges::none_of(claims_, [range](Range claim) { return claim.overlaps(range); });
}

Range PageTable::page_at(Address address) const {
  const auto after = pages_.upper_bound(address);
  DARN_CHECK(after != pages_.begin());
  const Range home = std::prev(after)->second.home;
  DARN_CHECK(home.contains(address));
  return home;
}

Range PageTable::run_around(Address address) const {
  Range run;
  for (const auto& [begin, page] : pages_) {
    if (begin != run.end && begin > address) break;
    run = {begin == run.end ? run.begin : begin, page.home.end};
  }
  return run.contains(address) ? run : Range{};
}

Range PageTable::whole_pages(Range range) const {
  const Range first = page_at(range.begin);
  const Range last = page_at(range.end - 1);
  return {first.begin == range.begin ? first.begin : first.end,
          last.end == range.end ? last.end : last.begin};
}

Range PageTable::touched_pages(Range range) const {
  return {page_at(range.begin).begin, page_at(range.end - 1).end};
}

std::vector<Page> PageTable::pages_in(Range whole) const {
  std::vector<Page> pages;
  for (auto at = pages_.lower_bound(whole.begin); at != pages_.end() && at->first < whole.end; ++at) {
    pages.push_back(at->second);
  }
  return pages;
}

Result<std::vector<Range>> PageTable::claim_room(Zone zone, std::size_t bytes) {
  const Range whole = addresses_of(zone);
  std::vector<Range> gaps{{frontier(zone), whole.end}};
  if (bytes > gaps.front().size()) {
    std::set<Range> taken(claims_.lower_bound({whole.begin, 0}), claims_.lower_bound({whole.end, 0}));
    for (const Page& page : pages_in(whole)) taken.insert(page.home);
    gaps.clear();
    Address at = whole.begin;
    for (const Range range : taken) gaps.push_back({std::exchange(at, range.end), range.begin});
    gaps.push_back({at, whole.end});
    std::ranges::sort(gaps, std::greater(), &Range::size);
  }
  std::vector<Range> room;
  for (const Range gap : gaps) {
    if (gap.empty()) break;
    bytes -= room.emplace_back(Range::sized(gap.begin, bytes).within(gap)).size();
    if (bytes > 0) continue;
    claims_.insert(room.begin(), room.end());
    return room;
  }
  return Status(DARN_OUT_OF_MEMORY, "the heap's addresses are used up");
}

void PageTable::add(std::span<const Page> pages) {
  for (const Page& page : pages) {
    pages_.emplace(page.home.begin, page);
    bytes_ += page.home.size();
  }
}

std::vector<Page> PageTable::remove(Range whole, Disposal& disposal) {
  std::vector<Page> removed = pages_in(whole);
  for (const Page& page : removed) {
    if (page.state == Page::State::kMapped) disposal.mappings.push_back(page.home);
    if (page.state != Page::State::kReleased) disposal.pages.push_back(page.handle);
    bytes_ -= page.home.size();
    pages_.erase(page.home.begin);
  }
  return removed;
}

Status PageTable::grant_access_again(DriverDevice& device) const {
  for (const auto& [begin, page] : pages_) {
    if (page.state == Page::State::kMapped) DARN_TRY(device.grant_access(page.home));
  }
  return {};
}

Status PageTable::back_up(PageStore& store, Address pinned, StreamHandle stream) {
  for (auto& [begin, page] : pages_) {
    DARN_TRY(store.device().copy(pinned, begin, page.home.size(), stream));
    page.backup = std::exchange(pinned, pinned + page.home.size());
  }
  return {};
}

Status PageTable::unmap_all(PageStore& store) {
  for (auto& [begin, page] : pages_) {
    if (page.state != Page::State::kMapped) continue;
    DARN_TRY(store.unmap(page.home));
    page.state = Page::State::kUnmapped;
  }
  return {};
}

void PageTable::release_unmapped(PageStore& store, std::vector<Range>& changed) {
  Disposal disposal;
  for (auto& [begin, page] : pages_) {
    if (page.state != Page::State::kUnmapped) continue;
    disposal.pages.push_back(page.handle);
    changed.push_back(page.home);
    page.state = Page::State::kReleased;
  }
  store.dispose(disposal);
}

// Each page's copy from its backup runs while the next pages are created. The loop goes down from the highest
// address, so after the small zone it reaches the large zone's top, where the pages are largest. A small page
// takes longer to create than to copy, so starting at the large zone's bottom would leave the bus idle.
Status PageTable::map_all(PageStore& store, StreamHandle stream, std::vector<Range>& changed) {
  for (auto at = pages_.end(); at != pages_.begin();) {
    Page& page = (--at)->second;
    if (page.state == Page::State::kReleased) {
      DARN_LET(handle, store.create_unmapped(page.home.size()));
      changed.push_back(page.home);
      page.handle = handle;
      page.serial = Page::next_serial();
      page.state = Page::State::kUnmapped;
    }
    if (page.state == Page::State::kUnmapped) DARN_TRY(store.map_side_by_side(page.home.begin, {&page, 1}));
    page.state = Page::State::kMapped;
    if (page.backup != 0)
      DARN_TRY(store.device().copy(page.home.begin, page.backup, page.home.size(), stream));
  }
  return {};
}

void PageTable::forget_backups() {
  for (auto& [begin, page] : pages_) page.backup = 0;
}

}  // namespace darn::core
