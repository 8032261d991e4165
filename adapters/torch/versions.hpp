#pragma once

// Every difference between the supported releases of PyTorch is decided here. The other files test only the
// names below.

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <memory>
#include <string>
#include <vector>

// DARN_TORCH is the release, such as 211 for 2.11. The build defines it.
#define DARN_TORCH_HAS_NO_SPLIT_AND_METADATA (DARN_TORCH >= 210)
#define DARN_TORCH_HAS_ACTIVE_HOST_STATS (DARN_TORCH >= 210)
#define DARN_TORCH_HAS_HOST_POOLS (DARN_TORCH >= 211)
#define DARN_TORCH_HAS_OOM_REJECTION (DARN_TORCH >= 212)
#define DARN_TORCH_HAS_CAPTURE_MARKS_AND_ADDRESSES (DARN_TORCH >= 213)
#define DARN_TORCH_HAS_BLOCK_NOTES (DARN_TORCH >= 214)
#define DARN_TORCH_HAS_SEGMENT_RESTORE (DARN_TORCH >= 216)
#define DARN_TORCH_HAS_USER_HOST_POOLS (DARN_TORCH >= 216)

// Parameters that a release added to existing methods, with what the releases before it mean.
#if DARN_TORCH >= 211
#define DARN_SINCE_2_11(...) , __VA_ARGS__
#define DARN_SINCE_2_11_OR(value, earlier) value
#else
#define DARN_SINCE_2_11(...)
#define DARN_SINCE_2_11_OR(value, earlier) earlier
#endif

namespace darn::torch {

namespace caching = c10::cuda::CUDACachingAllocator;
using Config = caching::CUDAAllocatorConfig;
using Trace = caching::TraceEntry;

#if DARN_TORCH >= 211
using PoolAllocator = std::shared_ptr<caching::CUDAAllocator>;
using Annotation = c10::CachingDeviceAllocator::AnnotationEntry;
#else
using PoolAllocator = caching::CUDAAllocator*;  // these releases leave its lifetime to the program
using Annotation = caching::AnnotationEntry;
#endif

// On ROCm, PyTorch still calls the device type CUDA; only the driver differs.
#ifdef USE_ROCM
inline constexpr bool kIsRocm = true;
#else
inline constexpr bool kIsRocm = false;
#endif

// In these releases, getting or setting a device's memory fraction makes that device current.
inline constexpr bool kMemoryFractionNeedsContext = DARN_TORCH < 211;

inline double configured_memory_fraction() {
#if DARN_TORCH >= 210
  return Config::per_process_memory_fraction();
#else
  return 1;
#endif
}

#if DARN_TORCH >= 210
using Shared = c10::CachingAllocator::AcceleratorAllocatorConfig;
#else
using Shared = Config;
#endif

inline std::string last_settings() { return Shared::last_allocator_settings(); }

// A snapshot repeats the user's settings, although darn needs few of them.
inline caching::AllocatorConfigInfo configured_settings() {
  caching::AllocatorConfigInfo info{};
  info.garbage_collection_threshold = Shared::garbage_collection_threshold();
  info.max_split_size = Shared::max_split_size();
  info.roundup_power2_divisions = Shared::roundup_power2_divisions();
  info.last_allocator_settings = last_settings();
  info.pinned_num_register_threads = Config::pinned_num_register_threads();
  info.expandable_segments = Config::expandable_segments();
  info.release_lock_on_malloc = Config::release_lock_on_cudamalloc();
  info.pinned_use_host_register = Config::pinned_use_cuda_host_register();
  info.graph_capture_record_stream_reuse = Config::graph_capture_record_stream_reuse();
#if DARN_TORCH >= 213
  info.max_round_threshold = Shared::pinned_max_round_threshold();
  info.max_cached_size = Shared::pinned_max_cached_size();
#endif
  return info;
}

// NCCL's registration asserts that this is not negative.
inline void set_serial([[maybe_unused]] caching::SegmentInfo& segment, [[maybe_unused]] int64_t serial) {
#if DARN_TORCH >= 211
  segment.registration_counter = static_cast<int32_t>(serial);
#endif
}

inline void set_user_metadata([[maybe_unused]] Trace& trace, [[maybe_unused]] const std::string& metadata) {
#if DARN_TORCH >= 210
  trace.user_metadata_ = metadata;
#endif
}

}  // namespace darn::torch
