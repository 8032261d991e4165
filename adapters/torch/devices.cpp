// Limits, trimming and statistics.

#include <c10/util/env.h>

#include <algorithm>
#include <array>

#include "allocator.hpp"
#include "plain.hpp"

namespace darn::torch {
namespace {

std::atomic<int64_t> rejections{0};

// Calls of emptyCache(), for each device. PyTorch's num_sync_all_streams counts every such call, even one
// that finds nothing to release, so getDeviceStats() adds these.
std::array<std::atomic<int64_t>, C10_COMPILE_TIME_MAX_GPUS> emptyings;

c10::CachingAllocator::StatArray to_stats(const darn_gauges& gauges) {
  return {to_torch(gauges.all), to_torch(gauges.small), to_torch(gauges.large)};
}

// PyTorch's callbacks free tensors which other processes have finished with.
void before_growth(void* /*user*/, int /*device*/) {
  guarded([] {
    bind_context();
    auto* registry = c10::FreeCudaMemoryCallbacksRegistry();
    for (const std::string& name : registry->Keys()) registry->Create(name)->Execute();
  });
}

// PyTorch's settings, as darn's.
std::string translate_settings() {
  std::string settings;
  if (const double fraction = configured_memory_fraction(); fraction < 1)
    settings += c10::str("limit:", fraction * 100, "%,");
  // With either variable, PyTorch registers all memory with NCCL, and follows only the allocation and release
  // of whole segments. A heap has no such segments, so the strategy becomes `segments`.
  for (const char* name :
       {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"}) {
    const std::string value = c10::utils::get_env(name).value_or("0");
    if (value.find_first_of("1yYtT") == 0 && !Config::expandable_segments()) settings += "strategy:segments,";
  }
  return settings;
}

}  // namespace

// PyTorch's parser of settings asserts that a `backend:` equals this name. A program may name the default
// backend at any time, so the parser gets the answer that PyTorch's own allocator would give.
std::string Allocator::name() {
  const bool is_parser = Caller(__builtin_return_address(0)).library.starts_with("libc10_");
  return is_parser && name_ == "darn" ? "native" : name_;
}

void Allocator::init(int device_count) {
  if (device_count == 0 || initialized()) return;
  std::string settings;
  try {
    settings = translate_settings();
    follow_expandable_segments();
  } catch (const c10::Error&) {
    if (name_ != "cudaMallocAsync") throw;  // that backend starts whatever the other keys say
  }
  if (!settings.empty()) translated([&] { configure(settings.c_str()); });
  if (device_count_.exchange(device_count) != 0) return;
  translated([] { add_callbacks({.on_miss = before_growth}); });
#if DARN_TORCH_HAS_OOM_REJECTION
  attachOomRejectionObserver([](int64_t, size_t, size_t, size_t) { ++rejections; });
#endif
}

void Allocator::emptyCache(MempoolId_t pool) {
  for (int device = 0; device < device_count_; ++device) {
    translated([&] {
      if (pool != MempoolId_t{}) return Device(device).trim_pool(to_darn(pool));
      ++emptyings.at(static_cast<size_t>(device));
      Device(device).trim();
    });
  }
}

double Allocator::getMemoryFraction(DeviceIndex device) {
  const DeviceInfo info = translated([device] { return Device(device).info(); });
  return static_cast<double>(info.limit_bytes) / static_cast<double>(info.total_bytes);
}

void Allocator::setMemoryFraction(double fraction, DeviceIndex device) {
  translated([&] { Device(device).set_limit_fraction(fraction); });
}

// cuDNN sizes its benchmark workspaces by this. A zero on entry asks to start from the driver's free memory.
void Allocator::cacheInfo(DeviceIndex device, size_t* largest) {
  const DeviceInfo info = translated([device] { return Device(device).info(); });
  *largest = std::max(*largest == 0 ? info.free_bytes : *largest, info.largest_free_block);
}

caching::DeviceStats Allocator::getDeviceStats(DeviceIndex device) {
  const Stats stats = translated([device] { return Device(device).stats(); });
  caching::DeviceStats out;
  out.allocation = to_stats(stats.live_blocks);
  out.allocated_bytes = to_stats(stats.live_bytes);
  out.active = to_stats(stats.active_blocks);
  out.active_bytes = to_stats(stats.active_bytes);
  out.requested_bytes = to_stats(stats.requested_bytes);
  out.reserved_bytes = to_stats(stats.reserved_bytes);
  out.segment = to_stats(stats.segments);
  out.inactive_split = to_stats(stats.split_holes);
  out.inactive_split_bytes = to_stats(stats.split_hole_bytes);
  out.num_alloc_retries = stats.recoveries;
  out.num_ooms = stats.out_of_memory;
  out.num_sync_all_streams = stats.recoveries + emptyings.at(static_cast<size_t>(device));
  out.num_device_alloc = stats.growths;
  out.num_device_free = stats.shrinks;
  out.max_split_size = -1;  // as PyTorch reports "no limit"; no block is ever oversize
#if DARN_TORCH_HAS_OOM_REJECTION
  out.num_oom_rejections = rejections;
#endif
#if DARN_TORCH_HAS_CAPTURE_MARKS_AND_ADDRESSES
  for (const darn_pool_info& pool : Device(device).pools())
    out.reserved_bytes_by_private_pools[to_torch(pool.id)] = to_stats(pool.reserved_bytes);
#endif
  return out;
}

void Allocator::resetAccumulatedStats(DeviceIndex device) {
  translated([device] { Device(device).reset_totals(); });
  rejections = 0;
  emptyings.at(static_cast<size_t>(device)) = 0;
}

void Allocator::resetPeakStats(DeviceIndex device) {
  translated([device] { Device(device).reset_peaks(); });
}

// Observers can never be removed, so they are never destroyed.
void Allocator::attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) {
  const auto notify = [](void* user, int device, size_t size, size_t limit, size_t free_bytes) {
    guarded([&] { (*static_cast<caching::OutOfMemoryObserver*>(user))(device, size, limit, free_bytes); });
  };
  translated([&] { add_callbacks({.user = new auto(std::move(observer)), .on_out_of_memory = notify}); });
}

#if DARN_TORCH_HAS_OOM_REJECTION
// darn always applies the limit before it calls the driver. So PyTorch's throw_on_cudamalloc_oom only decides
// whether the observer is told that the limit has refused a request.
void Allocator::attachOomRejectionObserver(caching::OomRejectionObserver observer) {
  attachOutOfMemoryObserver(
      [observer = std::move(observer)](int64_t device, size_t size, size_t limit, size_t) {
        const auto reserved =
            static_cast<size_t>(Device(static_cast<int>(device)).stats().reserved_bytes.all.current);
        if (!Config::throw_on_cudamalloc_oom() || reserved + size <= limit) return;
        observer(device, size, reserved, limit);
      });
}
#endif

}  // namespace darn::torch
