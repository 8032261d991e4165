// Allocating and freeing.

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/env.h>

#include <array>
#include <cstdint>

#include "allocator.hpp"
#include "plain.hpp"

namespace darn::torch {
namespace {

std::array<std::array<std::atomic<bool>, kOwnStreamIds>, C10_COMPILE_TIME_MAX_GPUS> vouched;

std::atomic<bool> has_allocated_uncached{false};

template <typename Report>
void report_totals(int device, Report report) {
  const Stats stats = Device(device).stats();
  report(static_cast<size_t>(stats.live_bytes.all.current),
         static_cast<size_t>(stats.reserved_bytes.all.current),
         c10::Device(c10::kCUDA, static_cast<DeviceIndex>(device)));
}

[[gnu::cold, gnu::noinline]] void report_to_profiler(const BlockInfo& block, int64_t sign) {
  report_totals(block.device, [&](size_t live, size_t reserved, c10::Device device) {
    c10::reportMemoryUsageToProfiler(block.address, sign * static_cast<int64_t>(block.size), live, reserved,
                                     device);
  });
}

void trace_allocation(void* block) {
  if (const auto* tracer = c10::impl::GPUTrace::get_trace())
    (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(block));
}

void trace_free(void* block) {
  if (const auto* tracer = c10::impl::GPUTrace::get_trace())
    (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(block));
}

void* announce(void* block) {
  if (c10::memoryProfilingEnabled()) translated([block] { report_to_profiler(find_block(block), 1); });
  trace_allocation(block);
  return block;
}

[[noreturn, gnu::cold, gnu::noinline]] void refuse(darn_status status, DeviceIndex device, size_t size) {
  translated([&] {
    if (status == DARN_OUT_OF_MEMORY) {
      report_totals(device, [&](size_t live, size_t reserved, c10::Device where) {
        c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(size), live, reserved, where);
      });
    }
    detail::raise(status);
  });
  __builtin_unreachable();
}

[[gnu::noinline]] darn_status allocate_beside_saver(int device, size_t size, darn_stream stream,
                                                    void** block) {
  if (!saver_wants_memory()) return darn_allocate(device, size, stream, block);
  if (const darn_status status = darn_begin_plain(); status != DARN_OK) return status;
  const darn_status status = darn_allocate(device, size, stream, block);
  darn_end_plain();
  return status;
}

void* allocate_block(DeviceIndex device, size_t size, cudaStream_t stream) {
  void* block = nullptr;
  const darn_status status = saver_wants_memory == nullptr
                                 ? darn_allocate(device, size, stream, &block)
                                 : allocate_beside_saver(device, size, stream, &block);
  if (status != DARN_OK) refuse(status, device, size);
  drop_callback_failure();
  return announce(block);
}

// With caching off, PyTorch promises plain cudaMalloc and no statistics.
[[gnu::noinline]] void* allocate_uncached(size_t size) {
  void* block = nullptr;
  C10_CUDA_CHECK(cudaMalloc(&block, size));
  has_allocated_uncached = true;
  trace_allocation(block);
  return block;
}

void free_uncached(void* block) {
  trace_free(block);
  C10_CUDA_CHECK(cudaFree(block));
}

bool find_quietly(void* block, BlockInfo& info) {
  info.struct_size = sizeof info;
  return darn_find_block(block, &info) == DARN_OK;
}

}  // namespace

cudaStream_t vouch_if_own(c10::cuda::CUDAStream stream) {
  const c10::StreamId id = stream.id();
  if (id == 0) return nullptr;
  cudaStream_t handle = stream.stream();
  if (id < 0 || id >= kOwnStreamIds) return handle;
  std::atomic<bool>& known = vouched.at(static_cast<size_t>(stream.device_index()))[static_cast<size_t>(id)];
  if (!known.load(std::memory_order_relaxed) && lives_forever(stream)) {
    translated([&] { Device(stream.device_index()).vouch_stream(handle, DARN_VOUCH_ALIVE_MAY_CAPTURE); });
    known.store(true, std::memory_order_relaxed);
  }
  return handle;
}

void free_block(void* block) {
  if (block == nullptr) return;
  trace_free(block);
  translated([block] {
    BlockInfo info;
    const bool profiled = c10::memoryProfilingEnabled() && find_quietly(block, info);
    darn::free(block);
    if (profiled) report_to_profiler(info, -1);
  });
}

Allocator::Allocator(std::string name)
    : name_(std::move(name)), never_cache_(c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true) {}

// The context is the block itself, as raw_allocate() and copy-on-write expect.
[[gnu::flatten]] c10::DataPtr Allocator::allocate(size_t size) {
  // With one device, this skips current_device(), which takes a third as long as all the rest of a warm
  // allocation.
  const DeviceIndex device =
      device_count_.load(std::memory_order_relaxed) == 1 ? DeviceIndex{0} : current_device();
  const bool cached = is_caching();
  void* block = nullptr;
  if (size > 0)
    block = cached ? allocate_block(device, size, vouch_if_own(c10::cuda::getCurrentCUDAStream(device)))
                   : allocate_uncached(size);
  return {block, block, cached ? free_block : free_uncached, c10::Device(c10::kCUDA, device)};
}

#if DARN_TORCH_HAS_CAPTURE_MARKS_AND_ADDRESSES
c10::DataPtr Allocator::allocateWithAddress(size_t size, void* address) {
  if (size == 0) return allocate(0);
  const DeviceIndex device = current_device();
  translated([&] {
    Device(device).allocate_at(address, size, vouch_if_own(c10::cuda::getCurrentCUDAStream(device)));
    announce(address);
  });
  return {address, address, free_block, c10::Device(c10::kCUDA, device)};
}
#endif

c10::DeleterFnPtr Allocator::raw_deleter() const { return is_caching() ? free_block : free_uncached; }

void* Allocator::raw_alloc(size_t size) { return allocate(size).release_context(); }

void* Allocator::raw_alloc_with_stream(size_t size, cudaStream_t stream) {
  if (size == 0) return nullptr;
  return is_caching() ? allocate_block(current_device(), size, stream) : allocate_uncached(size);
}

// Caching may have been switched since the block was allocated.
void Allocator::raw_delete(void* block) {
  BlockInfo info;
  (has_allocated_uncached && !find_quietly(block, info) ? free_uncached : free_block)(block);
}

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
