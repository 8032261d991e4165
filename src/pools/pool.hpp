#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "heap/heap.hpp"
#include "pools/arena_store.hpp"

namespace darn::core {

// A plain segment, on its way from or to the driver.
struct Segment {
  Range range;
  bool small = false;

  Holding kind() const { return small ? Holding::kSmallSegment : Holding::kLargeSegment; }
};

// A set of memory with one backing: a heap, or plain segments. Each byte belongs either to one stream's arena
// or to the commons, which no work is using and any stream may take. The device lock guards it; its methods
// lock arenas as needed.
class Pool {
 public:
  // Without a heap the pool uses plain segments.
  Pool(ArenaStore& store, Timeline& timeline, std::unique_ptr<Heap> heap);
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  Heap* heap() const { return heap_.get(); }
  const std::map<StreamKey, Arena*>& arenas() const { return arenas_; }
  const Space& commons() const { return commons_; }

  Arena& arena_for(const Stream& stream);

  // Takes a block for `arena`. A pool of segments never grows here, because its source must be called
  // unlocked: it reports the size of the segment to pass to place_in().
  Result<Placement> place(Arena& arena, std::size_t size, Growth growth);
  static Block* place_in(Arena& arena, std::size_t size, Range segment);

  // Moves idle memory that no work can be using from every arena but `spared` to the commons, and returns
  // how much.
  std::size_t sweep(const Arena* spared);

  // These give the commons back: a heap's pages at once, segments through the caller.
  Status release_pages();
  std::vector<Segment> remove_idle_segments();
  void keep_idle_segment(const Segment& segment) { commons_.add(segment.range, kClean, segment.small); }

  std::vector<Range> segments() const;

  bool holds_idle_memory() const;
  std::size_t largest_free_block() const;
  std::int64_t allocations() const;
  bool owns(Address address) const;
  void validate() const;

 private:
  Result<Placement> place_with_commons(Space& space, std::size_t size, Growth growth);
  void return_unused(Space& space, std::span<const Range> borrowed, const Block* placed);
  std::size_t sweep_arena(Arena& arena);
  void mark_heap_end();

  // Visits the commons, then each arena's space under its lock.
  template <typename Visit>
  void for_each_space(Visit visit) const {
    visit(commons_);
    for (const auto& [key, arena] : arenas_) {
      const std::lock_guard lock(arena->lock);
      visit(*arena->space);
    }
  }

  ArenaStore& store_;
  Timeline& timeline_;
  const std::unique_ptr<Heap> heap_;
  Space commons_;
  std::map<StreamKey, Arena*> arenas_;
};

}  // namespace darn::core
