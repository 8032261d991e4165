#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <vector>

#include "base/result.hpp"
#include "heap/block.hpp"
#include "heap/page_store.hpp"

namespace darn::core {

// The pages behind a heap's addresses. They differ in size, and trimming leaves gaps between them.
class PageTable {
 public:
  // The last fifth of the addresses is the small zone. The granule before it stays unused, so that no hole
  // spans both zones.
  explicit PageTable(Range addresses)
      : addresses_(addresses),
        small_zone_{addresses.end - round_down(addresses.size() / 5, kGranule), addresses.end} {}

  // How many addresses give a large zone of at least `bytes`.
  static std::size_t addresses_for(std::size_t bytes) {
    return round_up(bytes / 4 * 5, kGranule) + 4 * kGranule;
  }

  Range addresses() const { return addresses_; }
  Zone zone_of(Address address) const { return small_zone_.contains(address) ? Zone::kSmall : Zone::kLarge; }
  std::size_t count() const { return pages_.size(); }
  std::size_t bytes() const { return bytes_; }  // sleeping or not
  Address end(Zone zone = Zone::kLarge) const;  // of the zone's last page, or of what is set aside

  // The ranges given to these must have pages behind them. whole_pages() returns the pages that lie entirely
  // inside `range`; if there are none, its result is empty, and its `end` may be below its `begin`.
  // touched_pages() returns the pages that overlap `range`.
  Range whole_pages(Range range) const;
  Range touched_pages(Range range) const;
  std::vector<Page> pages_in(Range whole) const;

  // The pages that lie side by side around `address`; empty if it has no page.
  Range run_around(Address address) const;

  // A claim keeps other threads from growing into addresses that the driver is mapping or unmapping.
  // claim_room() claims ranges without pages that add up to `bytes`. It takes them at the zone's end if they
  // fit there, and otherwise from the largest gaps.
  Result<std::vector<Range>> claim_room(Zone zone, std::size_t bytes);
  void claim(Range range) { claims_.insert(range); }
  void end_claim(Range range) { claims_.erase(range); }

  // For Lane. set_aside() returns `bytes` at the large zone's end, and moves that end beyond them. It returns
  // nothing if they would reach into the zone's second half.
  Range set_aside(std::size_t bytes);
  void forget_set_aside() { set_aside_to_ = 0; }
  bool is_unused(Range range) const;  // by pages and claims

  void add(std::span<const Page> pages);

  // Forgets the pages in `whole`, and adds them to `disposal`. Returns them.
  std::vector<Page> remove(Range whole, Disposal& disposal);

  Status grant_access_again(DriverDevice& device) const;

  // The steps of sleeping and waking; see Note [Sleeping without the lock]. A step that fails midway can be
  // repeated, or undone by its opposite. Copies are only queued on `stream`. `changed` gains the home of each
  // page that is released or created.
  Status back_up(PageStore& store, Address pinned, StreamHandle stream);
  Status unmap_all(PageStore& store);
  void release_unmapped(PageStore& store, std::vector<Range>& changed);
  Status map_all(PageStore& store, StreamHandle stream, std::vector<Range>& changed);
  void forget_backups();

 private:
  Range addresses_of(Zone zone) const;
  Address frontier(Zone zone) const;
  Range page_at(Address address) const;

  const Range addresses_;
  const Range small_zone_;
  std::map<Address, Page> pages_;
  std::set<Range> claims_;
  Address set_aside_to_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace darn::core
