#pragma once

#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/Exception.h>
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <exception>
#include <string_view>
#include <type_traits>
#include <utility>

#include "darn/darn.hpp"
#include "versions.hpp"

namespace darn::torch {

using c10::DeviceIndex;
using c10::MempoolId_t;

inline constexpr std::array kSettingsVariables{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF",
                                               "PYTORCH_ALLOC_CONF"};

inline PoolId to_darn(MempoolId_t pool) { return {pool.first, pool.second}; }
inline MempoolId_t to_torch(PoolId pool) { return {pool.high, pool.low}; }
inline c10::CachingAllocator::Stat to_torch(const darn_gauge& gauge) {
  return {gauge.current, gauge.peak, gauge.added, gauge.removed};
}

// Unlike c10::cuda::current_device(), it spends nothing on error handling unless there is an error.
inline DeviceIndex current_device() {
  DeviceIndex device = 0;
  if (const cudaError_t error = c10::cuda::GetDevice(&device); error != cudaSuccess) C10_CUDA_CHECK(error);
  return device;
}

// Gives the thread a current context if it has none. PyTorch's cudaMalloc does that as a side effect, and
// programs that go on to call the driver count on it.
inline void bind_context() {
  if (size_t limit = 0; cudaDeviceGetLimit(&limit, cudaLimitStackSize) != cudaSuccess)
    static_cast<void>(cudaGetLastError());
}

// PyTorch's own streams have small ids. An external stream's id is its address.
inline constexpr c10::StreamId kOwnStreamIds = 2048;
inline bool lives_forever(c10::cuda::CUDAStream stream) {
  const c10::StreamId id = stream.id();
  return id == 0 || (id > 0 && id < kOwnStreamIds && id != reinterpret_cast<c10::StreamId>(stream.stream()));
}

// The stream's handle. darn is told that PyTorch's own streams live forever, and that other libraries may
// capture on them.
cudaStream_t vouch_if_own(c10::cuda::CUDAStream stream);

// The deleter of every block of darn's.
void free_block(void* block);

// No exception may cross darn's C interface, so guarded() stores here any that a callback throws. If the call
// into darn then fails, translated() throws it in place of darn's error. If the call succeeds, it is printed
// as a warning.
inline thread_local std::exception_ptr callback_failure;
inline std::atomic<bool> any_callback_has_failed{false};  // spares warm calls the thread-local

template <typename Callback>
void guarded(Callback callback) noexcept {
  try {
    callback();
  } catch (...) {
    callback_failure = std::current_exception();
    any_callback_has_failed.store(true, std::memory_order_relaxed);
  }
}

[[gnu::cold, gnu::noinline]] inline void warn_of_callback_failure() noexcept {
  try {
    if (callback_failure) std::rethrow_exception(std::exchange(callback_failure, nullptr));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "darn: a callback of the allocator failed, and the call went on: %s\n",
                 error.what());
  } catch (...) {
    std::fputs("darn: a callback of the allocator failed, and the call went on\n", stderr);
  }
}

// Follows each call of darn's that has succeeded.
inline void drop_callback_failure() noexcept {
  if (any_callback_has_failed.load(std::memory_order_relaxed)) warn_of_callback_failure();
}

// Runs `body`, and turns darn's exceptions into PyTorch's.
template <typename Body>
auto translated(Body body) {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      drop_callback_failure();
    } else {
      auto result = body();
      drop_callback_failure();
      return result;
    }
  } catch (const Error& error) {
    if (callback_failure) std::rethrow_exception(std::exchange(callback_failure, nullptr));
    if (error.status() == DARN_OUT_OF_MEMORY)
      C10_THROW_ERROR(OutOfMemoryError, c10::str("CUDA ", error.what()));
    C10_THROW_ERROR(Error, c10::str("darn: ", error.what()));
  }
}

// The shared library and the exported function that a return address lies in. Either may be empty.
struct Caller {
  explicit Caller(const void* return_address) {
    if (Dl_info found{}; dladdr(return_address, &found) != 0) {
      library = found.dli_fname;
      library.remove_prefix(library.rfind('/') + 1);
      if (found.dli_sname != nullptr) function = found.dli_sname;
    }
  }

  std::string_view library;
  std::string_view function;
};

}  // namespace darn::torch
