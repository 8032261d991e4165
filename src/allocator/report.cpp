// What a device tells about itself: statistics, queries and the out-of-memory message.

#include <algorithm>

#include "allocator/device_allocator.hpp"
#include "base/text.hpp"

namespace darn::core {
namespace {

// A heap sets no memory aside for small blocks. It all counts as large, less what small blocks occupy now.
void lend_to_small_blocks(darn_stats& stats, std::int64_t bytes) {
  darn_gauge& small = stats.reserved_bytes.small;
  darn_gauge& large = stats.reserved_bytes.large;
  small = stats.active_bytes.small;
  large.current -= bytes;
  large.added += small.removed;
  large.removed += small.added;
}

std::string format_gauge(const darn_gauge& gauge) {
  return format_bytes(static_cast<std::size_t>(gauge.current));
}

}  // namespace

darn_stats DeviceAllocator::locked_stats() {
  darn_stats stats = account_.stats();
  stats.struct_size = sizeof stats;
  arenas_.with_tallies([&](std::span<Tally* const> tallies) { Tally::report(tallies, stats); });
  if (default_pool_ != nullptr && default_pool_->heap() != nullptr) {
    lend_to_small_blocks(stats, stats.active_bytes.small.current);
  }
  return stats;
}

darn_stats DeviceAllocator::stats() {
  const Lock lock(mutex_);
  return locked_stats();
}

void DeviceAllocator::reset_peaks() {
  const Lock lock(mutex_);
  account_.reset_peaks();
  arenas_.with_tallies(Tally::reset_peaks);
}

void DeviceAllocator::reset_totals() {
  const Lock lock(mutex_);
  account_.reset_totals();
  arenas_.with_tallies(Tally::reset_totals);
}

Result<darn_device_info> DeviceAllocator::info() {
  const Lock lock(mutex_);
  DARN_LET(pool, default_pool());
  DARN_LET(memory, device_->memory_info());
  return darn_device_info{.struct_size = sizeof(darn_device_info),
                          .backend = nullptr,
                          .strategy = pool->heap() != nullptr ? DARN_STRATEGY_STITCH : DARN_STRATEGY_SEGMENTS,
                          .strategy_reason = strategy_reason_.c_str(),
                          .total_bytes = total_bytes_,
                          .free_bytes = memory.free,
                          .limit_bytes = std::min(account_.limit(), total_bytes_),
                          .largest_free_block = pool->largest_free_block()};
}

// Constant time for the start of a block; otherwise it looks at every block.
std::optional<darn_block_info> DeviceAllocator::find_block_containing(Address address) {
  const auto describe = [this](const Arena& arena, const Block& block) {
    const Range base = arena.space->in_heap() ? block.range() : arena.space->span_containing(block.address);
    return darn_block_info{.struct_size = sizeof(darn_block_info),
                           .address = to_pointer(block.address),
                           .size = block.size,
                           .requested_size = block.requested,
                           .base = to_pointer(base.begin),
                           .base_size = base.size(),
                           .stream = to_pointer(static_cast<Address>(arena.stream.handle)),
                           .device = ordinal_,
                           .stitched = block.view != nullptr ? 1 : 0};
  };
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

bool DeviceAllocator::owns(Address address) {
  const Lock lock(mutex_);
  return default_pool_ != nullptr && default_pool_->owns(address);
}

void DeviceAllocator::validate() {
  const Lock lock(mutex_);
  if (default_pool_ != nullptr) default_pool_->validate();
}

// The first two sentences keep PyTorch's wording, which programs match.
Status DeviceAllocator::out_of_memory(std::size_t requested, const std::string& cause) {
  ++account_.stats().out_of_memory;
  if (constexpr std::size_t kExbibyte = std::size_t{1} << 60; requested >= kExbibyte) {
    return {DARN_OUT_OF_MEMORY, concat("out of memory. Tried to allocate more than 1EB memory. The size of ",
                                       requested, " bytes is probably a negative or overflowed number.")};
  }
  const darn_stats stats = locked_stats();
  const Result<MemoryInfo> memory = device_->memory_info();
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
                 format_bytes(idle), " idle. Cause: ", cause, ".")};
}

}  // namespace darn::core
