// Limits, trimming and statistics.

#include <algorithm>

#include "allocator.hpp"
#include "errors.hpp"

namespace darn::torch {
namespace {

c10::CachingAllocator::StatArray to_torch(const darn_gauges& gauges) {
  const auto convert = [](const darn_gauge& gauge) {
    return c10::CachingAllocator::Stat{gauge.current, gauge.peak, gauge.added, gauge.removed};
  };
  return {convert(gauges.all), convert(gauges.small), convert(gauges.large)};
}

}  // namespace

void Allocator::init(int device_count) { device_count_ = device_count; }

void Allocator::emptyCache(MempoolId_t /*pool*/) {
  for (int device = 0; device < device_count_; ++device) translated([device] { Device(device).trim(); });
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
  out.allocation = to_torch(stats.live_blocks);
  out.allocated_bytes = to_torch(stats.live_bytes);
  out.active = to_torch(stats.active_blocks);
  out.active_bytes = to_torch(stats.active_bytes);
  out.requested_bytes = to_torch(stats.requested_bytes);
  out.reserved_bytes = to_torch(stats.reserved_bytes);
  out.segment = to_torch(stats.segments);
  out.inactive_split = to_torch(stats.split_holes);
  out.inactive_split_bytes = to_torch(stats.split_hole_bytes);
  out.num_alloc_retries = stats.recoveries;
  out.num_ooms = stats.out_of_memory;
  out.num_sync_all_streams = stats.device_waits;
  out.num_device_alloc = stats.growths;
  out.num_device_free = stats.shrinks;
  out.max_split_size = -1;  // as PyTorch reports "no limit"; no block is ever oversize
  return out;
}

void Allocator::resetAccumulatedStats(DeviceIndex device) {
  translated([device] { Device(device).reset_totals(); });
}

void Allocator::resetPeakStats(DeviceIndex device) {
  translated([device] { Device(device).reset_peaks(); });
}

// Without peer access, the plain copy refuses mapped memory of two devices.
cudaError_t Allocator::memcpyAsync(void* destination, int destination_device, const void* source,
                                   int source_device, size_t size, cudaStream_t stream, bool peer_access) {
  if (peer_access || destination_device == source_device) {
    return cudaMemcpyAsync(destination, source, size, cudaMemcpyDeviceToDevice, stream);
  }
  return cudaMemcpyPeerAsync(destination, destination_device, source, source_device, size, stream);
}

}  // namespace darn::torch
