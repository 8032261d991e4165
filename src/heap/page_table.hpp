#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "base/result.hpp"
#include "heap/mapper.hpp"

namespace darn::core {

// The pages behind a heap's addresses. They differ in size, and trimming leaves gaps between them.
class PageTable {
 public:
  PageTable(Mapper& mapper, Range addresses) : mapper_(mapper), addresses_(addresses) {}

  Range addresses() const { return addresses_; }
  std::size_t bytes() const { return bytes_; }  // sleeping or not
  std::size_t sleeping_bytes() const { return sleeping_bytes_; }
  Address end() const { return pages_.empty() ? addresses_.begin : pages_.rbegin()->second.home.end; }

  // These take backed ranges. The first is empty, and may be inverted, if the range holds no whole page.
  Range whole_pages(Range range) const;
  Range touched_pages(Range range) const;
  std::vector<Page> pages_in(Range whole) const;
  std::vector<Range> backed_ranges() const;

  // Unbacked ranges that add up to `bytes`: the heap's end while addresses last there, then gaps.
  Result<std::vector<Range>> find_room(std::size_t bytes) const;

  Status create(Range range, std::size_t page_size);

  // Gives pages back to the driver, from the front of `whole`; `released` says how far it got.
  Status release(Range whole, Range& released);

  void clear();  // it tells the account nothing

  Status grant_access_again();

  // The steps of sleeping and waking; see Note [Tags]. One that fails midway can be repeated, or undone by
  // its opposite. Copies are only queued on `stream`.
  Status back_up(Address pinned, StreamHandle stream);
  Status unmap_all();
  void release_unmapped();
  Status map_all(StreamHandle stream);
  void forget_backups();

 private:
  Range page_at(Address address) const;

  Mapper& mapper_;
  const Range addresses_;
  std::map<Address, Page> pages_;
  std::size_t bytes_ = 0;
  std::size_t sleeping_bytes_ = 0;
};

}  // namespace darn::core
