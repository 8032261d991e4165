#include "allocator/memory_chooser.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace darn::core {

Result<PoolMemory*> MemoryChooser::memory_for(Call& call, Pool& pool, const Destination& destination) {
  if (!pool.has_memory()) DARN_TRY(attach_usual_memory(call, pool));
  if (!is_plain(destination, &pool)) return pool.memories().front();
  if (pool.segments() == nullptr) attach_segments(pool, DARN_STRATEGY_SEGMENTS);
  return static_cast<PoolMemory*>(pool.segments());
}

Status MemoryChooser::attach_usual_memory(Call& call, Pool& pool) {
  const KeepAlive keep(pool);
  call.pass_gate();
  const char* doubt = store_.device().doubt_about_pages();
  darn_strategy strategy = doubt == nullptr ? DARN_STRATEGY_STITCH : DARN_STRATEGY_SEGMENTS;
  std::string reason =
      doubt == nullptr ? "the device maps pages" : concat(doubt, ", so stitching must be asked for");
  for (const auto& wish : {settings_.strategy, pools_.default_pool().chosen_strategy, pool.chosen_strategy}) {
    strategy = wish.value_or(strategy);
    if (wish) reason = "it was asked for";
  }

  std::unique_ptr<HeapMemory> heap;
  if (strategy == DARN_STRATEGY_STITCH && pool.backing == nullptr && !pool.no_split) {
    Result<std::unique_ptr<HeapMemory>> created = create_heap(call, pool);
    // Running out of memory does not show that pages are unusable. So the pool does not fall back on
    // segments, and its next request tries to create the heap again.
    if (created.code() == DARN_OUT_OF_MEMORY) return created.take_status();
    if (!created.ok()) {
      strategy = DARN_STRATEGY_SEGMENTS;
      reason = concat("virtual memory is not usable: ", created.message());
    }
    heap = std::move(*created);
  }
  if (pool.has_memory()) {  // another thread was faster
    call.events().drop(std::move(heap));
    return {};
  }
  if (is_default(pool.id)) {
    default_strategy_ = strategy;
    if (reasons_.empty() || reasons_.back() != reason) reasons_.push_back(reason);
  }
  heap != nullptr ? pool.attach_memory(std::move(heap)) : attach_segments(pool, strategy);
  return {};
}

// Each heap reserves addresses for a whole device, so their number is limited. Released pools count until a
// trim. The default pool and tagged pools need pages most, so they may go on to twice that limit.
//
// The default heap gets twice the addresses. Trimming leaves gaps, and a heap fills gaps only once it has
// reached the end of its addresses.
Result<std::unique_ptr<HeapMemory>> MemoryChooser::create_heap(Call& call, Pool& pool) {
  constexpr std::ptrdiff_t kMostHeaps = 256;
  const auto has_heap = [](const auto& entry) { return entry.second.heap() != nullptr; };
  const bool needs_pages = is_default(pool.id) || pool.tag != nullptr;
  if (std::ranges::count_if(pools_.all(), has_heap) >= kMostHeaps * (needs_pages ? 2 : 1))
    return Status(DARN_UNAVAILABLE, "too many pools have heaps");

  const std::size_t size = PageTable::addresses_for(services_.budget.total() * (is_default(pool.id) ? 2 : 1));
  DARN_TRY(unlocked(call, [&] { return store_.prepare(); }));
  const Result<Address> base = unlocked(call, [&] { return store_.device().reserve_addresses(size); });
  if (!base.ok()) return Status(DARN_UNAVAILABLE, base.message());
  return std::make_unique<HeapMemory>(
      services_, pool.id, pool.reserved, Strategy::create(DARN_STRATEGY_STITCH, settings_.bins), store_,
      Range::sized(*base, size), settings_.view_limits, settings_.least_memory);
}

void MemoryChooser::attach_segments(Pool& pool, darn_strategy strategy) {
  pool.attach_memory(std::make_unique<SegmentMemory>(
      services_, pool.id, pool.reserved, Strategy::create(strategy, settings_.bins),
      SegmentMemory::Source{lock_.events.device(), pool.backing, pool.no_split}));
}

Status MemoryChooser::set_strategy(darn_pool_id id, darn_strategy strategy) {
  if (Strategy::create(strategy, settings_.bins) == nullptr)
    return {DARN_INVALID_ARGUMENT, concat(static_cast<int>(strategy), " is not a darn_strategy value")};
  const Call call(lock_);
  DARN_LET(pool, is_default(id) ? &pools_.default_pool() : pools_.find_private(id));
  if (!pool->arenas().empty() || !pool->is_empty() || pool->holders > 0)
    return {DARN_INVALID_STATE, "that pool has allocated already, so its strategy cannot change"};
  if (strategy == DARN_STRATEGY_STITCH && pool->backing != nullptr)
    return {DARN_INVALID_ARGUMENT, "a pool with a backing has no pages to stitch"};
  pool->detach_memories(call);
  pool->chosen_strategy = strategy;
  return {};
}

void MemoryChooser::set_plain(PlainRule rule) {
  const Call call(lock_);
  if (std::exchange(plain_, rule) != rule) warm_.cool_all();
}

}  // namespace darn::core
