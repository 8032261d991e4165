#include "predecessor.hpp"

#include <c10/cuda/CUDAGuard.h>

namespace darn::torch {
namespace {

struct Held {
  int64_t active = 0;
  int64_t reserved = 0;
  int used_devices = 0;
};

Held held_by(caching::CUDAAllocator& allocator) {
  Held held;
  for (DeviceIndex device = 0; device < c10::cuda::device_count(); ++device) {
    const caching::DeviceStats stats = allocator.getDeviceStats(device);
    held.active += stats.allocated_bytes[0].current;
    held.reserved += stats.reserved_bytes[0].current;
    held.used_devices += stats.reserved_bytes[0].peak > 0 ? 1 : 0;
  }
  return held;
}

[[noreturn]] void refuse_to_replace(const std::string& reason) {
  C10_THROW_ERROR(Error, c10::str("CUDA is already in use: ", reason,
                                  ". Call darn.torch.install() right after `import torch`, or start the "
                                  "program with `darn run`."));
}

}  // namespace

void require_empty(caching::CUDAAllocator& predecessor) {
  if (const std::string name = predecessor.name(); name != "native" && name != "cudaMallocAsync")
    refuse_to_replace(c10::str("the allocator '", name, "' has started, and does not say what it holds"));
  const Held before = held_by(predecessor);
  // PyTorch enables peer access once for each pair of devices, so it would never ask darn for it.
  if (before.used_devices > 1) refuse_to_replace("PyTorch's own allocator has served several GPUs");
  if (before.active == 0 && before.reserved > 0) predecessor.emptyCache();
  if (const int64_t reserved = held_by(predecessor).reserved; reserved > 0) {
    refuse_to_replace(c10::str("PyTorch's own allocator holds ", reserved >> 20,
                               " MiB for tensors, graphs or workspaces, which cannot change allocators"));
  }
}

void start_in_place_of(caching::CUDAAllocator& predecessor, caching::CUDAAllocator& successor) {
  successor.init(c10::cuda::device_count());
  if (predecessor.name() != "native") return;
  if (predecessor.isHistoryEnabled()) {
    std::fputs("darn: installing has ended PyTorch's memory history; call _record_memory_history() again\n",
               stderr);
  }
  c10::cuda::OptionalCUDAGuard restore;
  for (DeviceIndex device = 0; device < c10::cuda::device_count(); ++device) {
    if (kMemoryFractionNeedsContext) {
      if (!c10::cuda::hasPrimaryContext(device)) continue;
      restore.set_index(device);
    }
    if (const double fraction = predecessor.getMemoryFraction(device); fraction < 1)
      successor.setMemoryFraction(fraction, device);
  }
}

}  // namespace darn::torch
