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
  DARN_TRY(mapper_.account().admit(range.size()));
  DARN_LET(pages, mapper_.create(range, page_size));
  for (const Page& page : pages) pages_.emplace(page.home.begin, page);
  bytes_ += range.size();
  mapper_.account().record({Holding::kPages, range, true});
  return {};
}

Status PageTable::release(Range whole, Range& released) {
  released = {whole.begin, whole.begin};
  Status status;
  for (const Page& page : pages_in(whole)) {
    status = mapper_.unmap(page.home);
    if (!status.ok()) break;
    mapper_.release(page.handle);
    pages_.erase(page.home.begin);
    released.end = page.home.end;
  }
  bytes_ -= released.size();
  if (!released.empty()) mapper_.account().record({Holding::kPages, released, false});
  return status;
}

}  // namespace darn::core
