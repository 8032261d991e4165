#include "allocator/report.hpp"

#include <algorithm>

#include "allocator/shortage.hpp"

namespace darn::core {
namespace {

// Following a heap's stranded bytes at every call would slow the warm path. So they are counted when someone
// asks, and their peaks and totals are those of such moments.
void count_stranded(DeviceParts& device) DARN_LOCKED {
  darn_stats& stats = device.budget.stats();
  for (const Zone zone : {Zone::kLarge, Zone::kSmall}) {
    Space::SplitHoles now;
    for (const auto& [key, pool] : device.pools.all()) {
      if (pool.heap() != nullptr && !is_overflow(pool.id)) pool.heap()->add_stranded(zone, now);
    }
    set_current(stats.split_holes, zone == Zone::kSmall, now.count);
    set_current(stats.split_hole_bytes, zone == Zone::kSmall, now.bytes);
  }
}

darn_stats gather_stats(DeviceParts& device) DARN_LOCKED {
  count_stranded(device);
  darn_stats stats = device.budget.stats();
  stats.struct_size = sizeof stats;
  const Counters& counters = device.events.counters();
  stats.stitches = counters.stitches;
  stats.hand_overs = counters.hand_overs;
  stats.device_waits = counters.device_waits;
  stats.recoveries = counters.recoveries;
  stats.out_of_memory = counters.out_of_memory;
  device.meter.report(stats);
  stats.overflow_bytes = device.overflow.pages().all;
  const Usage on_host = device.overflow.usage();
  stats.overflow_used_bytes =
      static_cast<std::int64_t>(on_host.live + on_host.pending - device.ledger.card_parts().bytes);
  for (const auto& [key, pool] : device.pools.all()) {
    if (pool.heap() == nullptr) continue;
    stats.sleeping_bytes += static_cast<std::int64_t>(pool.sleeping_bytes());
    stats.views += static_cast<std::int64_t>(pool.heap()->views().count());
    stats.view_bytes += static_cast<std::int64_t>(pool.heap()->views().bytes());
  }
  device.arenas.with_tallies([&](std::span<Tally* const> tallies) { Tally::report(tallies, stats); });
  add(stats.split_holes, device.budget.stats().split_holes);
  add(stats.split_hole_bytes, device.budget.stats().split_hole_bytes);
  return stats;
}

// Returns the peaks of the device's whole life, given the tallies' peaks since the last reset.
DeviceParts::Peaks lifetime_peaks(DeviceParts& device, std::span<Tally* const> tallies) DARN_LOCKED {
  darn_stats stats = device.budget.stats();
  Tally::report(tallies, stats);
  return {.live = std::max(device.earlier_peaks.live, stats.live_bytes.all.peak),
          .reserved = std::max(device.earlier_peaks.reserved, stats.reserved_bytes.all.peak),
          .overflow = std::max(device.earlier_peaks.overflow, device.overflow.pages().all.peak)};
}

// The arena must be locked.
darn_block_info describe_block(DeviceParts& device, const Arena& arena, const Block& block) DARN_LOCKED {
  const Range base = arena.memory->base_of(block);
  return {.struct_size = sizeof(darn_block_info),
          .address = to_pointer(block.address),
          .size = block.size,
          .requested_size = block.requested,
          .base = to_pointer(base.begin),
          .base_size = base.size(),
          .stream = to_pointer(static_cast<Address>(arena.stream.handle)),
          .device = device.ordinal,
          .stitched = block.view != nullptr ? 1 : 0,
          .pool = arena.pool->id,
          .context = device.ledger.context_of(block).get(),
          .pending = block.state == Block::State::kPending ? 1 : 0};
}

const PoolMemory* memory_owning(DeviceParts& device, Address address) DARN_LOCKED {
  for (const auto& [key, pool] : device.pools.all()) {
    for (const PoolMemory* memory : pool.memories()) {
      if (memory->owns(address)) return memory;
    }
  }
  return nullptr;
}

}  // namespace

darn_stats read_stats(DeviceParts& device) {
  const Call call(device.lock);
  return gather_stats(device);
}

darn_usage read_usage(DeviceParts& device) {
  const Call call(device.lock);
  darn_usage usage = count_shares(device);
  device.arenas.with_tallies([&](std::span<Tally* const> tallies) DARN_LOCKED {
    const DeviceParts::Peaks peaks = lifetime_peaks(device, tallies);
    usage.most_live_bytes = peaks.live;
    usage.most_reserved_bytes = peaks.reserved;
    usage.most_overflow_bytes = peaks.overflow;
  });
  usage.driver_ns = device.meter.lifetime_ns();
  return usage;
}

void reset_peaks(DeviceParts& device) {
  const Call call(device.lock);
  count_stranded(device);
  device.arenas.with_tallies([&](std::span<Tally* const> tallies) DARN_LOCKED {
    device.earlier_peaks = lifetime_peaks(device, tallies);
    Tally::reset_peaks(tallies);
  });
  reset_peaks(device.budget.stats());
  reset_peaks(device.overflow.pages());
  for (auto& [key, pool] : device.pools.all()) reset_peaks(pool.reserved);
}

void reset_totals(DeviceParts& device) {
  const Call call(device.lock);
  reset_totals(device.budget.stats());
  reset_totals(device.overflow.pages());
  device.events.counters() = {};
  device.meter.reset();
  for (auto& [key, pool] : device.pools.all()) reset_totals(pool.reserved);
  device.arenas.with_tallies(Tally::reset_totals);
}

Result<darn_device_info> describe_device(DeviceParts& device) {
  Call call(device.lock);
  DARN_LET(memory, device.memories.memory_for(call, device.pools.default_pool(), {}));
  DARN_LET(card, device.driver->memory_info());
  return darn_device_info{.struct_size = sizeof(darn_device_info),
                          .backend = nullptr,
                          .strategy = device.memories.default_strategy(),
                          .strategy_reason = device.memories.reason(),
                          .total_bytes = device.budget.total(),
                          .free_bytes = card.free,
                          .limit_bytes = device.budget.limit(),
                          .largest_free_block = memory->largest_request(),
                          .name = device.name.c_str()};
}

std::optional<darn_block_info> find_live_block(DeviceParts& device, Address address) {
  const Call call(device.lock);
  std::optional<darn_block_info> info;
  const auto describe = [&](const Arena& arena, const Block& block) DARN_LOCKED {
    if (block.range().contains(address)) info = describe_block(device, arena, block);
  };
  if (device.ledger.with_live(address, describe)) return info;
  const PoolMemory* memory = memory_owning(device, address);
  if (const Address start = memory == nullptr ? 0 : memory->find_start(address))
    device.ledger.with_live(start, describe);
  return info;
}

bool owns(DeviceParts& device, Address address) {
  const Call call(device.lock);
  return memory_owning(device, address) != nullptr;
}

Snapshot take_snapshot(DeviceParts& device, std::optional<darn_pool_id> id, bool with_history) {
  const Call call(device.lock, with_history ? std::optional(DARN_ACTION_SNAPSHOT) : std::nullopt);
  Snapshot snapshot;
  const auto describe = [&](const Arena& arena, const Block& block) DARN_LOCKED {
    if (Context context = device.ledger.context_of(block)) snapshot.contexts.push_back(std::move(context));
    return describe_block(device, arena, block);
  };
  for (const auto& [key, pool] : device.pools.all()) {
    if (!id || key == key_of(*id)) lay_out(pool, device.ordinal, describe, snapshot.segments);
  }
  for (const auto& [block, record] : device.ledger.records()) {
    if (record.on_card.block != nullptr && (!id || is_default(*id)))
      snapshot.segments.push_back(lay_out_unused(record.on_card));
  }
  std::ranges::sort(snapshot.segments, {},
                    [](const SegmentLayout& layout) { return layout.segment.address; });
  if (with_history) {
    snapshot.history = device.events.history();
    const auto active = static_cast<std::size_t>(gather_stats(device).active_bytes.all.current);
    device.events.emit(DARN_ACTION_SNAPSHOT, {{0, active}, {}, id.value_or(darn_pool_id{})}, call.context);
  }
  return snapshot;
}

bool add_note(DeviceParts& device, Address block) {
  const darn_action action = block == 0 ? DARN_ACTION_NOTE : DARN_ACTION_BLOCK_NOTE;
  const Call call(device.lock, action);
  Subject subject;
  const auto describe = [&](const Arena& arena, const Block& live) DARN_LOCKED {
    subject = {Range::sized(block, live.requested), arena.stream.handle, arena.pool->id};
  };
  if (block != 0 && !device.ledger.with_live(block, describe)) return false;
  if (block != 0 || device.events.hooks().history.max_events > 0)
    device.events.emit(action, subject, call.context);
  return true;
}

Status verify(DeviceParts& device) {
  if (device.checker == nullptr) return {};
  DARN_TRY(device.timeline.synchronize().take_status());
  const Call call(device.lock);
  return device.checker->verify_all();
}

void validate(DeviceParts& device) {
  const Call call(device.lock);
  for (const auto& [key, pool] : device.pools.all()) {
    for (const PoolMemory* memory : pool.memories()) memory->validate();
  }
}

}  // namespace darn::core
