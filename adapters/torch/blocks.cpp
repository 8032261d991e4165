// Allocating and freeing.

#include <c10/cuda/CUDAFunctions.h>

#include <array>
#include <cstdint>

#include "allocator.hpp"
#include "errors.hpp"

namespace darn::torch {
namespace {

// PyTorch's own streams have small ids, and are never destroyed. An external stream's id is its address.
constexpr c10::StreamId kOwnStreamIds = 2048;
std::array<std::array<std::atomic<bool>, kOwnStreamIds>, C10_COMPILE_TIME_MAX_GPUS> vouched;

cudaStream_t vouch_if_own(c10::cuda::CUDAStream stream) {
  const c10::StreamId id = stream.id();
  if (id == 0) return nullptr;
  cudaStream_t handle = stream.stream();
  if (id < 0 || id >= kOwnStreamIds || id == reinterpret_cast<c10::StreamId>(handle)) return handle;
  std::atomic<bool>& known = vouched.at(static_cast<size_t>(stream.device_index()))[static_cast<size_t>(id)];
  if (!known.load(std::memory_order_relaxed)) {
    translated([&] { Device(stream.device_index()).vouch_stream(handle, DARN_VOUCH_ALIVE); });
    known.store(true, std::memory_order_relaxed);
  }
  return handle;
}

// Unlike c10::cuda::current_device(), it spends nothing on error handling unless there is an error.
DeviceIndex current_device() {
  DeviceIndex device = 0;
  if (const cudaError_t error = c10::cuda::GetDevice(&device); error != cudaSuccess) C10_CUDA_CHECK(error);
  return device;
}

template <typename Report>
void report_totals(int device, Report report) {
  const Stats stats = Device(device).stats();
  report(static_cast<size_t>(stats.live_bytes.all.current),
         static_cast<size_t>(stats.reserved_bytes.all.current),
         c10::Device(c10::kCUDA, static_cast<DeviceIndex>(device)));
}

void report_to_profiler(const BlockInfo& block, int64_t sign) {
  report_totals(block.device, [&](size_t live, size_t reserved, c10::Device device) {
    c10::reportMemoryUsageToProfiler(block.address, sign * static_cast<int64_t>(block.size), live, reserved,
                                     device);
  });
}

void* allocate_block(DeviceIndex device, size_t size, cudaStream_t stream) {
  return translated([&] {
    try {
      void* block = Device(device).allocate(size, stream);
      if (c10::memoryProfilingEnabled()) report_to_profiler(find_block(block), 1);
      return block;
    } catch (const OutOfMemory&) {
      report_totals(device, [&](size_t live, size_t reserved, c10::Device where) {
        c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(size), live, reserved, where);
      });
      throw;
    }
  });
}

void* allocate_on_current_stream(DeviceIndex device, size_t size) {
  return size == 0 ? nullptr
                   : allocate_block(device, size, vouch_if_own(c10::cuda::getCurrentCUDAStream(device)));
}

void free_block(void* block) {
  translated([block] {
    BlockInfo info;
    info.struct_size = sizeof info;
    const bool profiled = c10::memoryProfilingEnabled() && darn_find_block(block, &info) == DARN_OK;
    darn::free(block);
    if (profiled) report_to_profiler(info, -1);
  });
}

}  // namespace

// The context is the block itself, as raw_allocate() and copy-on-write expect.
c10::DataPtr Allocator::allocate(size_t size) {
  const DeviceIndex device = current_device();
  void* block = allocate_on_current_stream(device, size);
  return {block, block, free_block, c10::Device(c10::kCUDA, device)};
}

c10::DeleterFnPtr Allocator::raw_deleter() const { return free_block; }

void* Allocator::raw_alloc(size_t size) { return allocate_on_current_stream(current_device(), size); }

void* Allocator::raw_alloc_with_stream(size_t size, cudaStream_t stream) {
  return size == 0 ? nullptr : allocate_block(current_device(), size, stream);
}

void Allocator::raw_delete(void* block) { free_block(block); }

void Allocator::copy_data(void* destination, const void* source, size_t size) const {
  C10_CUDA_CHECK(cudaMemcpy(destination, source, size, cudaMemcpyDeviceToDevice));
}

// Memory with another deleter, such as an imported tensor's, is not darn's to hold back.
void Allocator::recordStream(const c10::DataPtr& pointer, c10::cuda::CUDAStream stream) {
  if (pointer.get() == nullptr || pointer.get_deleter() != free_block) return;
  translated([&] { Device(stream.device_index()).record_stream(pointer.get(), vouch_if_own(stream)); });
}

void* Allocator::getBaseAllocation(void* block, size_t* size) {
  const BlockInfo info = translated([block] { return find_block(block); });
  if (size != nullptr) *size = info.base_size;
  return info.base;
}

}  // namespace darn::torch
