#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "heap/block_starts.hpp"

namespace darn::core {

// Pages of a heap, mapped side by side at a second address. A view owns no memory: any window of it whose
// heap ranges are free can serve a request. No page appears in it twice.
//
// The device lock guards it, except for leave(), which a warm free calls under only its arena's lock. That is
// why `users` and `freed_in` are atomic. A sleeve has one block, and the free of that block may also read
// `runs` and clear `is_sleeve`.
//
// The view of a mixed block is the exception: its `runs` are the block's pieces, and its `slots` also map
// pages of another heap. See Note [Mixed blocks].
struct View {
  struct Run {
    Range home;       // whole pages that are consecutive in the heap
    Address address;  // where they appear in the view

    Range range() const { return Range::sized(address, home.size()); }
    Address home_of(Address in_view) const { return home.begin + (in_view - address); }
  };

  // One page's mapping.
  struct Slot {
    Range range;
    Address home;
    bool asleep = false;
  };

  // The heap ranges behind a window, in the view's order.
  std::vector<Range> homes_of(Range window) const {
    std::vector<Range> homes;
    for (const Run& run : runs) {
      const Range part = run.range().within(window);
      if (!part.empty()) homes.push_back(Range::sized(run.home_of(part.begin), part.size()));
    }
    return homes;
  }

  Address home_of(Address address) const {
    return std::prev(std::ranges::upper_bound(runs, address, {}, &Run::address))->home_of(address);
  }

  // Only a sleeve has addresses beyond these.
  Range mapped() const { return {addresses.begin, runs.empty() ? addresses.begin : runs.back().range().end}; }

  bool maps(Range window) const {
    std::size_t mapped = 0;
    for (const Slot& slot : slots) mapped += slot.range.within(window).size();
    return mapped == window.size();
  }

  void enter() { users.fetch_add(1, std::memory_order_relaxed); }

  void leave(Epoch epoch) {
    redate(epoch);
    users.fetch_sub(1, std::memory_order_release);
  }

  void redate(Epoch epoch) {
    Epoch latest = freed_in.load(std::memory_order_relaxed);
    while (latest < epoch && !freed_in.compare_exchange_weak(latest, epoch, std::memory_order_relaxed)) {
    }
  }

  // Whether nothing uses these addresses, given that all work up to epoch `finished` is done.
  bool is_unused(Epoch finished) const {
    return users.load(std::memory_order_acquire) == 0 && freed_in.load(std::memory_order_relaxed) <= finished;
  }

  Range addresses;
  std::optional<BlockStarts> starts;  // empty until the view is mapped
  std::vector<Run> runs;
  std::vector<Slot> slots;  // those still mapped
  std::uint64_t last_used = 0;
  bool is_sleeve = false;  // see Note [Sleeves]
  bool partial = false;    // it does not map all of its runs, so it serves no new block
  std::atomic<std::uint32_t> users{0};
  std::atomic<Epoch> freed_in{kClean};
};

// The heap ranges behind a block, in the order of its addresses.
inline std::vector<Range> homes_of(const View* view, Range block) {
  return view == nullptr ? std::vector{block} : view->homes_of(block);
}

}  // namespace darn::core
