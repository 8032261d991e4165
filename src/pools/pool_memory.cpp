#include "pools/pool_memory.hpp"

#include <algorithm>
#include <limits>

namespace darn::core {

Arena& PoolMemory::arena_for(Pool& pool, const Stream& stream) {
  Arena*& arena = arenas_[stream.key];
  if (arena == nullptr) {
    arena = &services_.arenas.take();
    arena->pool = &pool;
    arena->memory = this;
    arena->lane = {};
    // A new arena counts as swept long ago, so that HandOver::resume() lets its first request take over other
    // streams' idle memory.
    arena->swept = true;
    arena->swept_at_count = std::numeric_limits<std::int64_t>::min() / 2;
    {
      const Guard guard(arena->lock);
      arena->mixes_zones = false;
      arena->sleeves = {};
      arena->recipes = nullptr;
      arena->starts = nullptr;
      arena->space.emplace(heap_base_);
    }
    prepare(*arena);
  }
  arena->stream = stream;
  if (stream.captured) arena->graph = services_.timeline.graph_of(stream);
  return *arena;
}

void PoolMemory::drop_arenas() {
  for (const auto& [key, arena] : std::exchange(arenas_, {})) services_.arenas.put(*arena);
}

Result<Block*> PoolMemory::lend(Call& call, Arena& arena, std::size_t requested) {
  DARN_LET(placed, place(call, arena, requested));
  return placed.block;
}

Block* PoolMemory::place_at(Arena& arena, Range range) {
  DARN_DCHECK(arena.memory == this);
  View* view = view_containing(range.begin);
  if (view != nullptr && !view->maps(range)) return nullptr;
  std::vector<Range> pieces = homes_of(view, range);
  std::ranges::sort(pieces);

  const Guard guard(arena.lock);
  Space& space = *arena.space;
  space.dissolve_spares();
  for (const Range piece : pieces) {
    for (Block* hole : commons_.large_holes()) {
      if (hole->range().overlaps(piece)) commons_.move_to(space, hole, hole->range());
    }
    const Block* hole = space.any_hole_containing(piece.begin);
    if (hole == nullptr || !hole->range().contains(piece)) return nullptr;
  }
  if (view != nullptr) return space.take_stitched(*view, range.begin, pieces);
  return space.take_range(space.any_hole_containing(range.begin), range);
}

// A stream that nobody vouches for may be gone, so its arena is dropped once it is empty.
std::size_t PoolMemory::sweep(const Arena* spared) {
  const std::int64_t count = services_.arenas.allocations();
  std::size_t total = 0;
  for (auto at = arenas_.begin(); at != arenas_.end();) {
    Arena& arena = *at->second;
    const std::size_t moved = &arena == spared ? 0 : sweep_arena(arena);
    total += moved;
    if (moved > 0 && !std::exchange(arena.swept, true)) arena.swept_at_count = count;

    Guard guard(arena.lock);
    const bool is_empty = arena.space->bytes() == 0;
    guard.unlock();
    if (is_empty && arena.holders == 0 && !arena.stream.vouched && arena.kept_views.empty()) {
      services_.arenas.put(arena);
      at = arenas_.erase(at);
    } else {
      ++at;
    }
  }
  return total;
}

std::size_t PoolMemory::sweep_arena(Arena& arena) {
  if (arena.keeps_idle_memory()) return 0;
  const Epoch finished = services_.timeline.finished(arena.stream);
  const Guard guard(arena.lock);
  Space& space = *arena.space;
  space.dissolve_spares();
  std::size_t moved = 0;
  for (Block* hole : space.large_holes()) {
    const Range range = space.movable_part(*hole);
    if (range.empty() || hole->freed_in > finished) continue;
    space.move_to(commons_, hole, range);
    moved += range.size();
  }
  if (moved > 0) {
    arena.warmth.forbid_requests();
    arena.mixes_zones = false;
    space.shed_spare_nodes();
  }
  return moved;
}

// No fence can be taken during a capture, so no recently freed memory can be swept. But a stream needs no
// fence to reuse its own memory, so the capture's arena takes the holes of that stream's other arenas. This
// is done only for a stream that is vouched for, because an unvouched arena with the same handle may belong
// to an earlier, destroyed stream.
bool PoolMemory::gather_own_stream(Arena& captured) {
  if (!captured.stream.captured || !captured.stream.may_capture) return false;
  bool moved = false;
  for (const auto& [key, donor] : arenas_) {
    if (donor->stream.captured || !donor->stream.may_capture ||
        donor->stream.handle != captured.stream.handle)
      continue;
    const Guard giving(donor->lock);
    const Guard taking(captured.lock);
    donor->space->dissolve_spares();
    for (Block* hole : donor->space->large_holes()) {
      const Range range = donor->space->movable_part(*hole);
      if (range.empty()) continue;
      donor->space->move_to(*captured.space, hole, range, hole->freed_in);
      moved = true;
      if (donor->kept_for) captured.keep_for(*donor->kept_for);
    }
  }
  return moved;
}

void PoolMemory::redate() {
  for (const auto& [key, arena] : arenas_) {
    const Guard guard(arena->lock);
    arena->space->redate_holes(services_.timeline.now());
  }
}

void PoolMemory::charge(const Call& call, const Change& change, StreamHandle stream) {
  services_.budget.charge(change);
  apply(reserved_, change);
  call.events().emit(change.action(), {change.range, stream, pool_}, call.context);
}

bool PoolMemory::holds_idle_memory() const {
  bool found = false;
  for_each_space([&](const Space& space) {
    found = found || !space.spares().empty();
    for (const Zone zone : {Zone::kLarge, Zone::kSmall}) {
      space.for_each_large_hole(zone, [&](const Block* hole) {
        found = found || !space.movable_part(*hole).empty();
        return !found;
      });
    }
  });
  return found;
}

std::size_t PoolMemory::largest_request() const {
  std::size_t largest = 0;
  for_each_space([&](const Space& space) { largest = std::max(largest, space.largest_hole()); });
  return largest;
}

std::size_t PoolMemory::whole_bytes_of(const Space& space) const {
  std::size_t whole = space.spare_bytes();
  for (const Block* hole : space.large_holes()) whole += releasable_part(space, *hole).size();
  return whole;
}

void PoolMemory::add_usage(Usage& usage) const {
  const auto add = [&](const Space& space, std::size_t active) DARN_LOCKED {
    const std::size_t whole = whole_bytes_of(space);
    usage.whole += whole;
    usage.stranded += space.bytes() - active - whole;
  };
  add(commons_, 0);
  for (const auto& [key, arena] : arenas_) {
    const Guard guard(arena->lock);
    usage.live += arena->tally.live_bytes();
    usage.pending += arena->tally.active_bytes() - arena->tally.live_bytes();
    if (arena->stream.captured) {
      usage.captured += arena->space->bytes() - arena->tally.active_bytes();
    } else {
      add(*arena->space, arena->tally.active_bytes());
    }
  }
}

std::size_t PoolMemory::live_bytes() const {
  std::size_t live = 0;
  for (const auto& [key, arena] : arenas_) {
    const Guard guard(arena->lock);
    live += arena->tally.live_bytes();
  }
  return live;
}

void PoolMemory::validate() const {
  for_each_space([](const Space& space) { space.validate(); });
  commons_.for_each_span([](const Block* first) { DARN_CHECK(first->is_hole() && first->fills_chain()); });
}

}  // namespace darn::core
