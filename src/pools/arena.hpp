#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>

#include "base/lock.hpp"
#include "heap/block_table.hpp"
#include "heap/lane.hpp"
#include "heap/recipes.hpp"
#include "heap/sleeves.hpp"
#include "heap/space.hpp"
#include "observe/tally.hpp"
#include "pools/warmth.hpp"
#include "streams/timeline.hpp"

namespace darn::core {

class Pool;
class PoolMemory;

// A run of graphs, by their numbers in LiveGraphs.
struct GraphSpan {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

// One stream's share of a PoolMemory. It holds the blocks that the stream has allocated, and the holes that
// their frees have left. The stream's queued work may still be using such a hole, so this stream can reuse it
// at once, but another stream cannot. A warm call locks only its arena.
//
// Arenas are reused, but none is destroyed before its device. So a stale pointer to one is safe to lock.
struct alignas(64) Arena {
  Arena(int device_ordinal, const Timeline& device_timeline)
      : device(device_ordinal), timeline(device_timeline) {}

  // Takes a block from this arena's own holes, or returns null.
  Block* fit(std::size_t size) DARN_REQUIRES(lock) {
    if (zone_for(size) == Zone::kSmall) {
      if (Block* block = fit_in<Zone::kSmall>(size); block != nullptr || !mixes_zones) return block;
    }
    return fit_in<Zone::kLarge>(size);
  }

  // These two return whether the tally is overdrawn; see Note [Exact peaks without a shared counter].
  // `around` is the BlockStarts that covers the block's address: the view's for a stitched block, and
  // otherwise `starts`, which is null for plain segments.
  [[nodiscard]] bool activate(Block* block, std::size_t requested, const BlockStarts* around)
      DARN_REQUIRES(lock) {
    DARN_DCHECK(block->state == Block::State::kPiece && requested <= block->size);
    block->state = Block::State::kLive;
    block->requested = requested;
    blocks.insert(block);
    const bool overdrawn = tally.allocated(block->size, requested);
    if (around == nullptr) [[unlikely]] {
      return count_split_holes() || overdrawn;
    }
    if (block->size >= kGranule) {
      around->remember(block->address);
      if (sleeves.watches(block->size)) [[unlikely]] {
        sleeves.note_block(block->size, tally.active_bytes() + space->idle_in_sleeves());
      }
    }
    return overdrawn;
  }

  [[nodiscard]] bool make_idle(Block** slot, Epoch freed_in) DARN_REQUIRES(lock) {
    Block* block = *slot;
    blocks.erase(slot);
    tally.released(block->size, block->requested);
    space->give(block, freed_in);
    return starts == nullptr && count_split_holes();
  }

  // For a block that never became live, but that work may have used all the same.
  void give_back(Block* block, Epoch freed_in) DARN_REQUIRES(device_lock, lock) {
    ++given_back;
    space->give(block, freed_in);
  }

  // While this stays the same, no work has come to use memory that is in the arena's holes.
  std::int64_t uses() const DARN_REQUIRES(device_lock, lock) { return tally.allocations() + given_back; }

  // See Note [Memory that graphs use].
  bool keeps_idle_memory() const DARN_LOCKED { return stream.captured || kept_for.has_value(); }

  void keep_for(GraphSpan graphs) DARN_LOCKED {
    const GraphSpan known = kept_for.value_or(graphs);
    kept_for = {std::min(known.first, graphs.first), std::max(known.last, graphs.last)};
  }

  void keep_mapped(View* view) DARN_LOCKED {
    if (view != nullptr && kept_views.insert(view).second) view->enter();
  }

  // A replay may still be running, so the idle memory counts as freed just now.
  void stop_keeping() DARN_REQUIRES(device_lock, lock) {
    stream.captured = false;
    kept_for.reset();
    for (View* view : std::exchange(kept_views, {})) view->leave(timeline.now());
    space->redate_holes(timeline.now());
  }

  SpinLock lock{Rank::kArena};
  const int device;
  // Small requests may use the large zone too, because no page could be had for them. A sweep ends that.
  bool mixes_zones DARN_GUARDED_BY(lock) = false;
  Warmth warmth DARN_GUARDED_BY(lock);
  const Timeline& timeline;
  const Recipes* recipes DARN_GUARDED_BY(lock) = nullptr;  // these two are null for plain segments
  const BlockStarts* starts DARN_GUARDED_BY(lock) = nullptr;
  Sleeves sleeves DARN_GUARDED_BY(lock);
  BlockTable blocks DARN_GUARDED_BY(lock);
  Tally tally DARN_GUARDED_BY(lock);
  std::optional<Space> space DARN_GUARDED_BY(lock);  // empty while the arena is spare

  Pool* pool DARN_DEVICE_STATE = nullptr;  // these two are null while the arena is spare
  PoolMemory* memory DARN_DEVICE_STATE = nullptr;
  Stream stream DARN_DEVICE_STATE;
  bool is_parked DARN_DEVICE_STATE = false;  // see Note [Parked arenas]
  int holders DARN_DEVICE_STATE = 0;         // see KeepAlive

  std::size_t pending_bytes DARN_DEVICE_STATE = 0;
  std::size_t newest_pending DARN_DEVICE_STATE = 0;  // the size of the block that was freed last
  std::int64_t given_back DARN_DEVICE_STATE = 0;
  std::uint64_t finished_frees DARN_DEVICE_STATE = 0;
  PendingRate pending_rate DARN_DEVICE_STATE;
  std::deque<Block*> ordered_frees DARN_DEVICE_STATE;  // pending, oldest first; see Note [Ordered pools]

  GraphLease graph DARN_DEVICE_STATE;                   // of its capture, if the stream is `captured`
  std::optional<GraphSpan> kept_for DARN_DEVICE_STATE;  // the graphs that may use blocks which it has freed
  std::set<View*> kept_views DARN_DEVICE_STATE;         // mapped while it keeps its idle memory

  Lane lane DARN_DEVICE_STATE;
  std::int64_t planned_at_count DARN_DEVICE_STATE = 0;  // its own count of allocations at its last plan

  bool swept DARN_DEVICE_STATE = false;               // it gave up idle memory, and has made no request since
  std::int64_t swept_at_count DARN_DEVICE_STATE = 0;  // the device's count of allocations at that time

 private:
  // It does not use the heap's top if an older recipe may exist for this size, because the slow path must try
  // that recipe first; see Note [Seniority].
  template <Zone kZone>
  Block* fit_in(std::size_t size) DARN_REQUIRES(lock) {
    if (kZone == Zone::kLarge && sleeves.are_for(size)) return nullptr;
    Block* hole = space->find(size, kZone);
    if (hole == nullptr) {
      hole = space->top(kZone);
      if (hole == nullptr || hole->size < size ||
          (kZone == Zone::kLarge && recipes->may_precede(size, hole->address + size)))
        return nullptr;
    }
    return space->take_front<kZone>(hole, size);
  }

  bool count_split_holes() DARN_REQUIRES(lock) {
    bool overdrawn = false;
    for (const Zone zone : {Zone::kLarge, Zone::kSmall}) {
      const Space::SplitHoles change = space->take_split_change(zone);
      overdrawn = tally.split_holes_changed(zone == Zone::kSmall, change.count, change.bytes) || overdrawn;
    }
    return overdrawn;
  }
};

// A block that has been taken from an arena, and is not live.
struct Taken {
  Arena* arena = nullptr;
  Block* block = nullptr;
};

}  // namespace darn::core
