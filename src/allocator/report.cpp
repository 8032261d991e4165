// What a device tells about itself: statistics, queries and snapshots.

#include <algorithm>

#include "allocator/device_allocator.hpp"

namespace darn::core {
namespace {

// The default heap sets no memory aside for small blocks. It all counts as large, less the `bytes` that small
// blocks occupy now.
void lend_to_small_blocks(darn_stats& stats, std::int64_t bytes) {
  const darn_gauge& active = stats.active_bytes.small;
  const std::int64_t returned = active.removed + active.current - bytes;
  darn_gauge& small = stats.reserved_bytes.small;
  darn_gauge& large = stats.reserved_bytes.large;
  small = {small.current + bytes, std::max({small.peak, active.peak, small.current + bytes}),
           small.added + active.added, small.removed + returned};
  large = {large.current - bytes, large.peak, large.added + returned, large.removed + active.added};
}

}  // namespace

darn_stats DeviceAllocator::locked_stats() {
  darn_stats stats = account_.stats();
  stats.struct_size = sizeof stats;
  for (const auto& [key, pool] : pools_)
    stats.sleeping_bytes += static_cast<std::int64_t>(pool.sleeping_bytes());
  std::size_t lent = 0;
  arenas_.with_tallies([&](std::span<Tally* const> tallies) {
    Tally::report(tallies, stats);
    for (const auto& [key, arena] : default_pool().arenas()) lent += arena->tally.small_active_bytes();
  });
  if (default_pool().heap() != nullptr) lend_to_small_blocks(stats, static_cast<std::int64_t>(lent));
  return stats;
}

darn_stats DeviceAllocator::stats() {
  const Lock lock(mutex_);
  return locked_stats();
}

void DeviceAllocator::reset_peaks() {
  const Lock lock(mutex_);
  core::reset_peaks(account_.stats());
  for (auto& [key, pool] : pools_) core::reset_peaks(pool.reserved);
  arenas_.with_tallies(Tally::reset_peaks);
}

void DeviceAllocator::reset_totals() {
  const Lock lock(mutex_);
  core::reset_totals(account_.stats());
  for (auto& [key, pool] : pools_) core::reset_totals(pool.reserved);
  arenas_.with_tallies(Tally::reset_totals);
}

Result<darn_device_info> DeviceAllocator::info() {
  Call call(*this, {});
  Pool* pool = &default_pool();
  DARN_TRY(open_pool(call, *pool));
  DARN_LET(memory, device_->memory_info());
  return darn_device_info{.struct_size = sizeof(darn_device_info),
                          .backend = nullptr,
                          .strategy = strategy_,
                          .strategy_reason = strategy_reasons_.back().c_str(),
                          .total_bytes = total_bytes_,
                          .free_bytes = memory.free,
                          .limit_bytes = std::min(account_.limit(), total_bytes_),
                          .largest_free_block = pool->largest_request(),
                          .name = name_.c_str()};
}

std::vector<darn_pool_info> DeviceAllocator::pools() {
  const Lock lock(mutex_);
  std::vector<darn_pool_info> infos;
  for (const auto& [key, pool] : pools_) {
    if (is_default(pool.id)) continue;
    infos.push_back(
        {sizeof(darn_pool_info), pool.id, pool.use_count + (pool.is_routed ? 1 : 0), pool.reserved});
  }
  return infos;
}

// Needs the arena's lock too.
darn_block_info DeviceAllocator::describe(const Arena& arena, const Block& block) const {
  const Range base = arena.space->in_heap() ? block.range() : arena.space->span_containing(block.address);
  return {.struct_size = sizeof(darn_block_info),
          .address = to_pointer(block.address),
          .size = block.size,
          .requested_size = block.requested,
          .base = to_pointer(base.begin),
          .base_size = base.size(),
          .stream = to_pointer(static_cast<Address>(arena.stream.handle)),
          .device = ordinal_,
          .stitched = block.view != nullptr ? 1 : 0,
          .pool = arena.pool->id,
          .context = block.annotated ? notes_.at(&block).context.get() : nullptr,
          .pending = block.state == Block::State::kPending ? 1 : 0};
}

// Constant time for the start of a block; otherwise it looks at every block.
std::optional<darn_block_info> DeviceAllocator::find_block_containing(Address address) {
  const Lock lock(mutex_);
  if (const Found found = find_live(address); found.block != nullptr)
    return describe(*found.arena, *found.block);
  std::optional<darn_block_info> info;
  for (const auto& arena : arenas_.all()) {
    const std::lock_guard arena_lock(arena->lock);
    arena->blocks.for_each([&](const Block* block) {
      if (block->state == Block::State::kLive && block->range().contains(address))
        info = describe(*arena, *block);
    });
  }
  return info;
}

Snapshot DeviceAllocator::snapshot(std::optional<darn_pool_id> id, bool with_history) {
  const Call call(*this, with_history ? std::optional(DARN_ACTION_SNAPSHOT) : std::nullopt);
  Snapshot snapshot;
  const auto describe_block = [&](const Arena& arena, const Block& block) {
    if (block.annotated) snapshot.contexts.push_back(notes_.at(&block).context);
    return describe(arena, block);
  };
  for (const auto& [key, pool] : pools_) {
    if (id && key != key_of(*id)) continue;
    for (const auto& [address, segment] : pool.segments()) snapshot.contexts.push_back(segment.context);
    lay_out(pool, ordinal_, describe_block, snapshot.segments);
  }
  std::ranges::sort(snapshot.segments, {},
                    [](const SegmentLayout& layout) { return layout.segment.address; });
  if (with_history) {
    snapshot.history = history_.entries();
    const auto active = static_cast<std::size_t>(locked_stats().active_bytes.all.current);
    history_.record(hooks(),
                    make_event(DARN_ACTION_SNAPSHOT, ordinal_, {0, active}, {}, id.value_or(darn_pool_id{})),
                    call.context);
  }
  return snapshot;
}

bool DeviceAllocator::add_note(Address block) {
  const darn_action action = block == 0 ? DARN_ACTION_NOTE : DARN_ACTION_BLOCK_NOTE;
  const Call call(*this, action);
  if (block == 0) {
    if (hooks().history.max_events > 0)
      history_.record(hooks(), make_event(action, ordinal_, {}, {}, {}), call.context);
    return true;
  }
  const Found found = find_live(block);
  if (found.block != nullptr)
    record(action, *found.arena, Range::sized(block, found.block->requested), call.context);
  return found.block != nullptr;
}

bool DeviceAllocator::owns(Address address) {
  const Lock lock(mutex_);
  return std::ranges::any_of(pools_, [&](const auto& entry) { return entry.second.owns(address); });
}

void DeviceAllocator::validate() {
  const Lock lock(mutex_);
  for (const auto& [key, pool] : pools_) pool.validate();
}

}  // namespace darn::core
