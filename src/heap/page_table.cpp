#include "heap/page_table.hpp"

#include <algorithm>

namespace darn::core {

Range PageTable::page_at(Address address) const {
  const auto after = pages_.upper_bound(address);
  DARN_CHECK(after != pages_.begin());
  const Range home = std::prev(after)->second.home;
  DARN_CHECK(home.contains(address));
  return home;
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

std::vector<Range> PageTable::backed_ranges() const {
  std::vector<Range> ranges;
  for (const auto& [begin, page] : pages_) {
    if (ranges.empty() || ranges.back().end != begin) ranges.push_back(page.home);
    ranges.back().end = page.home.end;
  }
  return ranges;
}

Result<std::vector<Range>> PageTable::find_room(std::size_t bytes) const {
  if (bytes <= addresses_.end - end()) return std::vector{Range::sized(end(), bytes)};
  std::vector<Range> gaps{{end(), addresses_.end}};
  Address at = addresses_.begin;
  for (const Range backed : backed_ranges()) gaps.push_back({std::exchange(at, backed.end), backed.begin});
  std::ranges::sort(gaps, std::greater(), &Range::size);
  std::vector<Range> room;
  for (const Range gap : gaps) {
    if (gap.empty()) break;
    room.push_back(Range::sized(gap.begin, bytes).within(gap));
    bytes -= room.back().size();
    if (bytes == 0) return room;
  }
  return Status(DARN_OUT_OF_MEMORY, "the heap's addresses are used up");
}

Status PageTable::create(Range range, std::size_t page_size) {
  DARN_TRY(mapper_.account().admit(range.size(), mapper_.device()));
  DARN_LET(pages, mapper_.create(range, page_size));
  for (const Page& page : pages) pages_.emplace(page.home.begin, page);
  bytes_ += range.size();
  mapper_.account().record({Holding::kPages, range, true});
  return {};
}

Status PageTable::release(Range whole, Range& released) {
  released = {whole.begin, whole.begin};
  for (const Page& page : pages_in(whole)) {
    if (page.state == Page::State::kMapped) DARN_TRY(mapper_.unmap(page.home));
    if (page.state == Page::State::kReleased) {
      sleeping_bytes_ -= page.home.size();
    } else {
      mapper_.release(page.handle);
      mapper_.account().record({Holding::kPages, page.home, false});
    }
    bytes_ -= page.home.size();
    pages_.erase(page.home.begin);
    released.end = page.home.end;
  }
  return {};
}

void PageTable::clear() {
  for (const auto& [begin, page] : std::exchange(pages_, {})) {
    if (page.state == Page::State::kMapped) mapper_.abandon_mapping(page.home);
    if (page.state != Page::State::kReleased) mapper_.release(page.handle);
  }
}

Status PageTable::grant_access_again() {
  for (const auto& [begin, page] : pages_) {
    if (page.state == Page::State::kMapped) DARN_TRY(mapper_.device().grant_access(page.home));
  }
  return {};
}

Status PageTable::back_up(Address pinned, StreamHandle stream) {
  for (auto& [begin, page] : pages_) {
    DARN_TRY(mapper_.device().copy(pinned, begin, page.home.size(), stream));
    page.backup = std::exchange(pinned, pinned + page.home.size());
  }
  return {};
}

Status PageTable::unmap_all() {
  for (auto& [begin, page] : pages_) {
    if (page.state != Page::State::kMapped) continue;
    DARN_TRY(mapper_.unmap(page.home));
    page.state = Page::State::kUnmapped;
  }
  return {};
}

void PageTable::release_unmapped() {
  for (auto& [begin, page] : pages_) {
    if (page.state != Page::State::kUnmapped) continue;
    mapper_.release(page.handle);
    mapper_.account().record({Holding::kPages, page.home, false});
    sleeping_bytes_ += page.home.size();
    page.state = Page::State::kReleased;
  }
}

// Each page's copy runs while the next pages are created. The large pages at the top go first, since a small
// one takes longer to create than to fill.
Status PageTable::map_all(StreamHandle stream) {
  const Stopwatch stopwatch(mapper_.account().stats().map_time);
  for (auto at = pages_.end(); at != pages_.begin();) {
    Page& page = (--at)->second;
    if (page.state == Page::State::kReleased) {
      DARN_LET(handle, mapper_.create_unmapped(page.home.size()));
      mapper_.account().record({Holding::kPages, page.home, true});
      sleeping_bytes_ -= page.home.size();
      page.handle = handle;
      page.state = Page::State::kUnmapped;
    }
    if (page.state == Page::State::kUnmapped) DARN_TRY(mapper_.map_side_by_side(page.home.begin, {&page, 1}));
    page.state = Page::State::kMapped;
    if (page.backup != 0)
      DARN_TRY(mapper_.device().copy(page.home.begin, page.backup, page.home.size(), stream));
  }
  return {};
}

void PageTable::forget_backups() {
  for (auto& [begin, page] : pages_) page.backup = 0;
}

}  // namespace darn::core
