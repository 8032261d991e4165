#include "allocator/reclaimer.hpp"

#include <algorithm>

namespace darn::core {

// A merged hole takes the epoch of its latest free, and a sweep moves only holes whose epoch has finished.
// One small free during the first wait can therefore make a large hole unsweepable. So this stops warm frees,
// and waits a second time, under the lock. The first wait has left little work for the second.
Status Reclaimer::drain(Call& call) {
  std::vector<Timeline*> timelines = ledger_.pending().timelines();
  if (std::ranges::find(timelines, &timeline_) == timelines.end()) timelines.push_back(&timeline_);
  for (Timeline* timeline : timelines)
    DARN_TRY(unlocked(call, [&] { return timeline->synchronize().take_status(); }));
  ledger_.finish_pending_frees(call);
  for (const auto& [key, pool] : pools_.all()) {
    if (!pool.is_ordered())
      ledger_.finish_ordered_frees(call, pool);  // it may have been ordered until its release
  }
  warm_.cool_all(WarmPath::Cool::kRequestsAndFrees);
  DARN_LET(waited, timeline_.synchronize());
  if (waited) ++call.events().counters().device_waits;
  ledger_.finish_checked_frees(call, true);
  for (auto& [key, pool] : pools_.all()) pool.sweep(nullptr);
  return {};
}

// Gives the idle memory of the chosen pools back to the driver. It also erases every pool that is then unused
// and empty.
Status Reclaimer::release_pools(Call& call, const ChoosePool& choose, TrimScope scope) {
  Status status;
  for (auto at = pools_.all().begin(); at != pools_.all().end();) {
    Pool& pool = at->second;
    if (choose(pool)) {
      ledger_.finish_ordered_frees(call, pool);
      status.keep_first(pool.release_idle(call, scope));
      if (is_overflow(pool.id))  // it has a store of its own, and is never erased
        status.keep_first(unlocked(call, [&] { return pool.heap()->store().retry_cleanup(); }));
    }
    ++at;
    pools_.erase_if_done(call, pool);
  }
  status.keep_first(unlocked(call, [this] { return store_.retry_cleanup(); }));
  return status;
}

Status Reclaimer::trim(std::optional<darn_pool_id> id) {
  const Gate::Pass pass(lock_.gate);
  DARN_TRY(importer_.unmap_closed());
  Call call(lock_, DARN_ACTION_UNMAP);
  router_.drop_failed_captures(call);
  const auto choose = [&](const Pool& pool) {
    return id ? key_of(pool.id) == key_of(*id) : pool.yields_idle_memory() || is_overflow(pool.id);
  };
  graphs_.stop_keeping(choose);
  return trim_pools(call, choose);
}

// Whether any of it is idle, or will be once the device's work has finished.
bool Reclaimer::has_memory_to_give(const Call& call, const ChoosePool& choose) {
  ledger_.finish_pending_frees(call);
  bool found = checker_ != nullptr && checker_->holds_blocks();
  for (auto& [key, pool] : pools_.all()) {
    if (!choose(pool)) continue;
    ledger_.finish_ordered_frees(call, pool);
    found = found || pool.holds_idle_memory() || (is_default(pool.id) && ledger_.card_parts().pending > 0);
    for (const Arena* arena : pool.arenas()) found = found || arena->pending_bytes > 0;
  }
  return found;
}

Status Reclaimer::trim_pools(Call& call, const ChoosePool& choose) {
  if (has_memory_to_give(call, choose)) DARN_TRY(drain(call));
  return release_pools(call, choose);
}

// Note [Making room]
//
// The caller is inside some library, and may be halfway through launching a collective, whose kernels wait
// for it. So this never waits for the whole device, and only for a limited time for the lock, whose holder
// may be doing so. It polls a fence for a limited time, and gives back what has finished by then; during a
// capture, that is only what had finished before. It frees plain segments only if the device is idle. It
// calls no backing and no hooked cudaFree, which may belong to the very library that is asking, and need its
// lock.
//
// If that is not enough, the memory that is kept for graphs goes too, as it does before a request fails.
bool Reclaimer::make_room(std::size_t bytes, Clock::duration patience) {
  const Gate::Pass pass(lock_.gate, std::try_to_lock);
  const Result<MemoryInfo> card = timeline_.device().memory_info();
  KeptLock none;
  if (!pass || lock_.gate.is_held() || !card.ok() ||
      !poll_for(none, patience, [this]() DARN_UNCHECKED { return lock_.mutex.try_lock(); }))
    return false;
  Call call(lock_, std::adopt_lock);
  const darn_gauge& reserved = budget_.stats().reserved_bytes.all;
  if (card->free + static_cast<std::size_t>(reserved.current) < bytes) return false;

  const auto released = [&reserved, before = reserved.removed] {
    return static_cast<std::size_t>(reserved.removed - before);
  };
  const auto gives = [](const Pool& pool) { return pool.yields_idle_memory() && pool.backing == nullptr; };
  graphs_.forget_dead();
  release_without_waiting(call, gives, patience);
  if ((released() == 0 || card->free + released() < bytes) && graphs_.stop_keeping(gives))
    release_without_waiting(call, gives, patience);
  return released() > 0;
}

// The second fence is for the reason that drain() gives.
void Reclaimer::release_without_waiting(Call& call, const ChoosePool& choose, Clock::duration patience) {
  if (!has_memory_to_give(call, choose)) return;
  const auto await_fence = [this](auto& held, Clock::duration limit) {
    const Epoch wanted = timeline_.now();
    poll_for(held, limit,
             [&] { return timeline_.finished(wanted) >= wanted || !timeline_.can_advance(kAnyStream); });
    return timeline_.finished() >= wanted;
  };
  bool is_idle = await_fence(call, patience);
  ledger_.finish_pending_frees(call);
  if (KeptLock kept; is_idle) {
    warm_.cool_all(WarmPath::Cool::kRequestsAndFrees);
    is_idle = await_fence(kept, patience / 32);
  }
  const bool frees_segments = is_idle && !timeline_.device().quirks().segments_are_hooked;
  release_pools(call, choose, frees_segments ? TrimScope::kAll : TrimScope::kPages).ignore();
}

// Errors are ignored, because this runs inside a free, and a free must succeed even while the driver shuts
// down. Segments that cannot be released now, as during a capture, are released by a later free or a trim.
void Reclaimer::release_unwanted(Call& call, Arena& arena, std::size_t size) {
  Pool& pool = *arena.pool;
  if (const Strategy& strategy = arena.memory->strategy();
      !strategy.splits() && !pool.is_frozen() && !arena.keeps_idle_memory() &&
      !strategy.keeps(size, pool.segments()->unused_bytes()))
    has_unwanted_segments_ = pool.has_unwanted_segments = true;
  if (!has_unwanted_segments_ || timeline_.may_be_capturing()) return;
  has_unwanted_segments_ = false;
  call.pass_gate();
  if (!drain(call).ok()) return;
  std::set<const Pool*> chosen;
  for (auto& [key, each] : pools_.all()) {
    if (std::exchange(each.has_unwanted_segments, false)) chosen.insert(&each);
  }
  release_pools(
      call, [&](const Pool& each) { return chosen.contains(&each); }, TrimScope::kUnwanted)
      .ignore();
}

// A view can be evicted once a fence has passed its last use. An earlier request has usually started that
// fence, so eviction does not wait. A device without fences needs a device-wide wait instead, and takes one
// once the cache is at twice its limits. A device with fences never takes that wait, because it could hang
// behind a kernel that is itself waiting for this thread.
Status Reclaimer::bound_views(Call& call, Pool& pool) {
  HeapMemory* heap = pool.heap();
  if (heap == nullptr || pool.is_frozen() || !heap->views().needs_eviction()) return {};
  if (heap->views().load() >= 2 && !timeline_.takes_fences() && heap->views().has_idle_view())
    DARN_TRY(drain(call));
  if (!pool.is_frozen()) heap->evict_views(call);
  return {};
}

// A request to the default pool may take idle memory from a pool that has offered to lend.
Result<Taken> Reclaimer::grow_or_borrow(Call& call, Arena& arena, std::size_t requested) {
  Result<Block*> grown = arena.memory->grow(call, arena, requested);
  if (grown.ok()) return Taken{&arena, *grown};
  if (grown.code() != DARN_OUT_OF_MEMORY || !is_default(arena.pool->id) || arena.stream.captured)
    return grown.take_status();
  for (auto& [key, pool] : pools_.all()) {
    if (!pool.lends || pool.tag != nullptr || pool.is_empty() || pool.is_frozen()) continue;
    if (pool.is_ordered()) {
      ledger_.finish_ordered_frees(call, pool);
      pool.sweep_even_if_ordered(nullptr);
    }
    Arena& lent = pool.arena_for(*pool.memories().front(), arena.stream);
    const KeepAlive keep(lent);
    const Result<Block*> block = lent.memory->lend(call, lent, requested);
    if (block.ok() && *block != nullptr) return Taken{&lent, *block};
  }
  return grown.take_status();
}

// Whether a wait for the device would bring more memory within the request's reach, and enough. A heap's
// request has already had the use of its own arena and the commons.
bool Reclaimer::is_worth_waiting(const Call& call, Arena& arena, std::size_t requested) {
  Usage usage;
  for (const auto& [key, pool] : pools_.all()) {
    if (!pool.yields_idle_memory() && !pool.lends) continue;
    for (const PoolMemory* memory : pool.memories()) memory->add_usage(usage);
  }
  std::size_t tried = 0;
  if (const PoolMemory& memory = *arena.memory; &memory == arena.pool->heap()) {
    const Guard guard(arena.lock);
    tried = memory.whole_bytes_of(*arena.space) + memory.whole_bytes_of(memory.commons());
  }
  const std::size_t within_reach = usage.pending + ledger_.card_parts().pending + usage.whole;
  return within_reach > tried && within_reach + budget_.room(call.margin) >= requested;
}

// Each stage costs more, or gives up more, than the one before. The request is tried again after each. Other
// pools that are in use keep their idle memory, unless they lend it.
Result<Taken> Reclaimer::recover(Call& call, Arena& arena, std::size_t requested, bool may_skip_waits) {
  enum class Stage : std::uint8_t {
    kSweep,
    kDrain,
    kRelease,
    kAwaitOthers,
    kMixZones,
    kStopKeeping,
    kGiveUpOrder
  };
  Pool& own = *arena.pool;
  bool keeps_order = own.is_ordered();
  const auto yields = [&](const Pool& pool) {
    return &pool == &own ? !keeps_order : pool.yields_idle_memory() && !is_overflow(own.id);
  };
  const Budget& budget = arena.memory->budget();
  bool skips_waits = false;

  Result<Taken> taken = Taken{};
  // The zones are mixed a second time because the sweeps of the two stages before that may end the mixing.
  for (const Stage stage : {Stage::kSweep, Stage::kDrain, Stage::kRelease, Stage::kAwaitOthers,
                            Stage::kMixZones, Stage::kStopKeeping, Stage::kGiveUpOrder, Stage::kMixZones}) {
    if (stage == Stage::kDrain) skips_waits = may_skip_waits && !is_worth_waiting(call, arena, requested);
    if (skips_waits && stage != Stage::kMixZones) continue;
    switch (stage) {
      case Stage::kSweep:
        ledger_.finish_pending_frees(call, &arena);
        own.sweep(&arena);
        break;
      case Stage::kDrain:
        DARN_TRY(drain(call));
        break;
      case Stage::kRelease:
        DARN_TRY(release_pools(call, yields));
        break;
      case Stage::kAwaitOthers:  // whose growth or release may be about to supply the memory
        poll_for(call, Clock::duration::max(),
                 [&, last = budget.last_step()]() DARN_LOCKED { return !budget.has_steps_up_to(last); });
        break;
      case Stage::kMixZones: {  // see Note [Two zones]
        const Guard guard(arena.lock);
        if (zone_for(requested) == Zone::kLarge || !arena.space->in_heap()) continue;
        arena.mixes_zones = true;
        break;
      }
      case Stage::kStopKeeping:  // PyTorch gives up such memory at this point too
        if (!graphs_.stop_keeping([&](const Pool& pool) { return yields(pool) || pool.lends; })) continue;
        DARN_TRY(drain(call));
        DARN_TRY(release_pools(call, yields));
        break;
      case Stage::kGiveUpOrder:  // see Note [Ordered pools]
        if (!std::exchange(keeps_order, false)) continue;
        graphs_.stop_keeping(yields);
        DARN_TRY(trim_pools(call, yields));
        break;
    }
    taken = grow_or_borrow(call, arena, requested);
    if (taken.code() != DARN_OUT_OF_MEMORY) break;
  }
  return taken;
}

}  // namespace darn::core
