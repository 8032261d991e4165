// What a device tells about itself: statistics, queries and the out-of-memory message.

#include <algorithm>

#include "allocator/device_allocator.hpp"
#include "base/text.hpp"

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

std::string format_gauge(const darn_gauge& gauge) {
  return format_bytes(static_cast<std::size_t>(gauge.current));
}

}  // namespace

darn_stats DeviceAllocator::locked_stats() {
  darn_stats stats = account_.stats();
  stats.struct_size = sizeof stats;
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
                          .largest_free_block = pool->largest_free_block(),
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

// The first two sentences keep PyTorch's wording, which programs match.
Status DeviceAllocator::out_of_memory(Call& call, std::size_t requested, StreamHandle stream,
                                      const std::string& cause) {
  ++account_.stats().out_of_memory;
  if (constexpr std::size_t kExbibyte = std::size_t{1} << 60; requested >= kExbibyte) {
    return {DARN_OUT_OF_MEMORY, concat("out of memory. Tried to allocate more than 1EB memory. The size of ",
                                       requested, " bytes is probably a negative or overflowed number.")};
  }
  const darn_stats stats = locked_stats();
  const Result<MemoryInfo> memory = device_->memory_info();
  const std::size_t free_bytes = memory.ok() ? memory->free : 0;
  const std::size_t limit = std::min(account_.limit(), total_bytes_);
  history_.record(
      hooks(),
      make_event(DARN_ACTION_OUT_OF_MEMORY, ordinal_, Range::sized(free_bytes, requested), stream, {}),
      call.context);
  for (const darn_callbacks& callbacks : hooks().callbacks) {
    const Unlocked unlocked(call.lock);
    if (callbacks.on_out_of_memory != nullptr)
      callbacks.on_out_of_memory(callbacks.user, ordinal_, requested, limit, free_bytes);
  }

  const auto pending =
      static_cast<std::size_t>(stats.active_bytes.all.current - stats.live_bytes.all.current);
  const auto idle =
      static_cast<std::size_t>(stats.reserved_bytes.all.current - stats.active_bytes.all.current);
  return {DARN_OUT_OF_MEMORY,
          concat("out of memory. Tried to allocate ", format_bytes(requested), ". GPU ", ordinal_,
                 " has a total capacity of ", format_bytes(total_bytes_), " of which ",
                 memory.ok() ? format_bytes(memory->free) : "an unknown amount", " is free. ",
                 account_.limit() < total_bytes_ ? concat(format_bytes(account_.limit()), " allowed; ") : "",
                 "darn holds ", format_gauge(stats.reserved_bytes.all), ": ",
                 format_gauge(stats.live_bytes.all), " live, ", format_bytes(pending), " pending and ",
                 format_bytes(idle), " idle. Cause: ", cause, ".",
                 timeline_.may_be_capturing() ? " A stream capture may be in progress, so darn could not "
                                                "wait for the device to reclaim idle memory."
                                              : "")};
}

}  // namespace darn::core
