// How a device gets memory back: trimming, the bound on views, and recovery from running out.

#include <algorithm>

#include "allocator/device_allocator.hpp"

namespace darn::core {

// Does nothing during a capture. What has finished by then can still be used.
Status DeviceAllocator::wait_for_device(Lock& lock) {
  std::vector<Timeline*> timelines = pending_.timelines();
  if (std::ranges::find(timelines, &timeline_) == timelines.end()) timelines.push_back(&timeline_);
  Status status;
  bool waited = false;
  {
    const Unlocked unlocked(lock);
    for (Timeline* timeline : timelines) {
      Result<bool> done = timeline->synchronize();
      waited = waited || (done.ok() && *done);
      status.keep_first(done.take_status());
    }
  }
  if (waited) ++account_.stats().device_waits;
  return status;
}

Status DeviceAllocator::release_idle_memory(Lock& lock, Pool& pool) {
  pool.sweep(nullptr);
  Status status = pool.release_pages();
  if (pool.heap() != nullptr || timeline_.may_be_capturing()) return status;
  for (const Segment& segment : pool.remove_idle_segments()) {
    lock.unlock();
    Status freed = device_->free_segment(segment.range);
    lock.lock();
    ++account_.stats().driver_calls;
    if (freed.ok()) {
      account_.shrank(segment.kind(), segment.range);
    } else {
      pool.keep_idle_segment(segment);
    }
    status.keep_first(std::move(freed));
  }
  return status;
}

// A block that stops being pending is freed in the current epoch, so it takes a second wait to cover it.
// The device is idle by then, and that wait is short.
Status DeviceAllocator::drain(Lock& lock) {
  if (!pending_.empty()) {
    DARN_TRY(wait_for_device(lock));
    finish_pending_frees();
  }
  return wait_for_device(lock);
}

Status DeviceAllocator::trim() {
  Lock lock(mutex_);
  if (default_pool_ == nullptr) return {};
  finish_pending_frees();
  if (!pending_.empty() || default_pool_->holds_idle_memory()) DARN_TRY(drain(lock));
  return release_idle_memory(lock, *default_pool_);
}

// Eviction follows a fence that some earlier request started, so it seldom waits. Only a cache at twice its
// limits, where fences are off or never finish, costs a device-wide wait.
Status DeviceAllocator::bound_views(Lock& lock, Pool& pool) {
  constexpr double kLoadAfterEviction = 0.875;
  if (pool.heap() == nullptr) return {};
  ViewCache& views = pool.heap()->views();
  if (!views.needs_eviction()) return {};
  if (views.load() >= 2 && views.has_idle_view()) DARN_TRY(wait_for_device(lock));
  return views.evict(timeline_.finished(timeline_.now()), kLoadAfterEviction);
}

// Each stage costs more than the one before, and the request is tried again after each.
Result<Block*> DeviceAllocator::recover(Lock& lock, Arena& arena, std::size_t size) {
  Pool& pool = *arena.pool;
  ++account_.stats().recoveries;

  finish_pending_frees();
  pool.sweep(&arena);
  if (Result<Block*> block = grow(lock, arena, size); block.code() != DARN_OUT_OF_MEMORY) return block;

  DARN_TRY(drain(lock));
  pool.sweep(&arena);
  if (Result<Block*> block = grow(lock, arena, size); block.code() != DARN_OUT_OF_MEMORY) return block;

  DARN_TRY(release_idle_memory(lock, pool));
  return grow(lock, arena, size);
}

void DeviceAllocator::set_limit(Amount limit) {
  const Lock lock(mutex_);
  const std::size_t bytes = limit.of(total_bytes_);
  account_.set_limit(bytes < total_bytes_ ? bytes : Account::kNoLimit);
}

}  // namespace darn::core
