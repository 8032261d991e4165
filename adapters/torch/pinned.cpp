// PyTorch's interfaces for pinned memory and for CPU memory, translated to darn's.

#include "pinned.hpp"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CPUAllocator.h>
#include <pthread.h>

#include <atomic>
#include <map>
#include <mutex>

#include "common.hpp"

namespace darn::torch {
namespace {

// It tries DARN_CURRENT_DEVICE first, because asking PyTorch for the current device is slow. darn needs the
// device's number only while no device has a context.
void* allocate_pinned(size_t size) {
  void* block = nullptr;
  if (size == 0) return block;
  const darn_status status = darn_allocate_pinned(DARN_CURRENT_DEVICE, size, &block);
  if (status == DARN_OK) return block;
  return translated([&] {
    if (status != DARN_INVALID_STATE) detail::raise(status);
    bind_context();
    return pinned::allocate(size, current_device());
  });
}

void free_pinned(void* block) {
  translated([block] { pinned::free(block); });
}

c10::CachingAllocator::DurationStat to_microseconds(const darn_timing& timing) {
  return {timing.total_ns / 1000, timing.longest_ns / 1000, timing.shortest_ns / 1000, timing.count};
}

class HostAllocator final : public at::HostAllocator {
 public:
  explicit HostAllocator(at::HostAllocator* predecessor) : predecessor_(predecessor) {}

  c10::DataPtr allocate(size_t size) override {
    void* block = allocate_pinned(size);
    c10::DataPtr pointer(block, block, free_pinned, c10::kCPU);
    // A graph may read a block that was allocated during its capture, even if PyTorch makes no copy that
    // would call record_event(). So during a capture, each new block is recorded on the current stream.
    if (routes_.load(std::memory_order_relaxed) > 0) {
      if (const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(); stream.id() != 0)
        record_event(block, block, stream);
    }
    return pointer;
  }
  c10::DeleterFnPtr raw_deleter() const override { return free_pinned; }
  void copy_data(void* destination, const void* source, size_t size) const override {
    default_copy_data(destination, source, size);
  }

  // `context` is tried first: for a tensor that darn allocated it is the start of the block, which darn finds
  // without a search.
  bool record_event(void* pointer, void* context, c10::Stream on) override {
    const c10::cuda::CUDAStream stream(on);
    const bool is_darns = translated([&] {
      cudaStream_t handle = vouch_if_own(stream);
      return pinned::record_stream(context, stream.device_index(), handle) ||
             pinned::record_stream(pointer, stream.device_index(), handle);
    });
    return is_darns || (predecessor_ != nullptr && predecessor_->record_event(pointer, context, on));
  }

  void empty_cache() override {
    translated(pinned::trim);
    if (predecessor_ != nullptr) predecessor_->empty_cache();
  }
  void reset_accumulated_stats() override { translated(pinned::reset_totals); }
  void reset_peak_stats() override { translated(pinned::reset_peaks); }

  at::HostStats get_stats() override {
    const Stats stats = translated(pinned::stats);
    at::HostStats out;
#if DARN_TORCH_HAS_ACTIVE_HOST_STATS
    out.active_requests = to_torch(stats.active_blocks.all);
    out.active_bytes = to_torch(stats.active_bytes.all);
    out.allocations = to_torch(stats.segments.all);
    out.allocated_bytes = to_torch(stats.reserved_bytes.all);
#else
    out.allocation = to_torch(stats.active_blocks.all);
    out.allocated_bytes = to_torch(stats.active_bytes.all);
    out.segment = to_torch(stats.segments.all);
    out.reserved_bytes = to_torch(stats.reserved_bytes.all);
#endif
    out.host_alloc_time = to_microseconds(stats.map_time);
    out.host_free_time = to_microseconds(stats.unmap_time);
    out.num_host_alloc = stats.growths;
    out.num_host_free = stats.shrinks;
    return out;
  }

  // Host pools need no memory of their own. A graph routes the device pool of the same id too, and darn keeps
  // each pinned block that the capture uses until that pool is released. So only their uses are counted.
#if DARN_TORCH_HAS_HOST_POOLS
  void begin_allocate_to_pool(MempoolId_t pool, std::function<bool(c10::Stream)> /*filter*/) override {
    count_uses(pool, 1);
    ++routes_;
  }
  void end_allocate_to_pool(MempoolId_t pool) override {
    TORCH_CHECK(count_uses(pool, 0) > 0, "darn: that host pool is not in use");
    --routes_;
  }
  void release_pool(MempoolId_t pool) override { count_uses(pool, -1); }
#endif
#if DARN_TORCH_HAS_USER_HOST_POOLS
  void create_pool(MempoolId_t pool) override { count_uses(pool, 1); }
  void begin_allocate_current_thread_to_pool(MempoolId_t pool) override { count_uses(pool, 1); }
  void end_allocate_current_thread_to_pool(MempoolId_t pool) override { count_uses(pool, -1); }
  int get_pool_use_count(MempoolId_t pool) override { return count_uses(pool, 0); }
#endif

 private:
  [[maybe_unused]] int count_uses(MempoolId_t pool, int change) {
    const std::lock_guard lock(mutex_);
    const int uses = pool_uses_[pool] += change;
    if (uses <= 0) pool_uses_.erase(pool);
    return uses;
  }

  at::HostAllocator* const predecessor_;  // null unless it may have pinned memory before darn was installed
  std::atomic<int> routes_{0};
  std::mutex mutex_;
  std::map<MempoolId_t, int> pool_uses_;
};

std::atomic<bool> pinning_cpu_tensors{false};
c10::Allocator* unpinned = nullptr;

// The block may have come from `unpinned`. A tensor carries its own deleter, but raw memory is freed through
// whichever CPU allocator is current at the free, which may be this one.
void free_cpu(void* block) {
  if (block == nullptr) return;
  c10::profiledCPUMemoryReporter().Delete(block);
  if (darn_free_pinned(block) != DARN_OK) unpinned->raw_deallocate(block);
}

// It leaves CUDA alone until the program has used it, so the program may still fork.
class CpuAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    if (!pinning_cpu_tensors || !caching::get()->initialized()) return unpinned->allocate(size);
    void* block = allocate_pinned(size);
    c10::profiledCPUMemoryReporter().New(block, size);
    return {block, block, free_cpu, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return free_cpu; }
  void copy_data(void* destination, const void* source, size_t size) const override {
    default_copy_data(destination, source, size);
  }
};

}  // namespace

void install_pinned_allocator(bool cuda_has_started) {
  static auto* const allocator =
      new HostAllocator(cuda_has_started ? at::getHostAllocator(c10::kCUDA) : nullptr);
  at::setHostAllocator(c10::kCUDA, allocator);
  darn_share_pinned_writes(1);
}

void pin_cpu_tensors(bool on) {
  static std::once_flag installed;
  if (on) {
    std::call_once(installed, [] {
      darn_share_pinned_writes(0);  // a worker that changes an ordinary tensor must not change its parent's
      unpinned = c10::GetCPUAllocator();
      pthread_atfork(nullptr, nullptr,
                     [] { pinning_cpu_tensors = pinning_cpu_tensors && !caching::get()->initialized(); });
      c10::SetCPUAllocator(new CpuAllocator, UINT8_MAX);
    });
  }
  pinning_cpu_tensors = on;
}

}  // namespace darn::torch
