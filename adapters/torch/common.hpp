#pragma once

#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/Exception.h>

#include <exception>
#include <utility>

#include "darn/darn.hpp"
#include "versions.hpp"

namespace darn::torch {

using c10::DeviceIndex;
using c10::MempoolId_t;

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

// PyTorch's own streams have small ids. An external stream's id is its address.
inline constexpr c10::StreamId kOwnStreamIds = 2048;
inline bool lives_forever(c10::cuda::CUDAStream stream) {
  const c10::StreamId id = stream.id();
  return id == 0 || (id > 0 && id < kOwnStreamIds && id != reinterpret_cast<c10::StreamId>(stream.stream()));
}

// The stream's handle. darn is told that PyTorch's own streams live forever.
cudaStream_t vouch_if_own(c10::cuda::CUDAStream stream);

// The deleter of every block of darn's.
void free_block(void* block);

// No exception may cross darn's C interface. One that a callback throws waits here, and replaces darn's error
// if the call then fails.
inline thread_local std::exception_ptr callback_failure;

template <typename Callback>
void guarded(Callback callback) noexcept {
  try {
    callback();
  } catch (...) {
    callback_failure = std::current_exception();
  }
}

// Runs `body`, and turns darn's exceptions into PyTorch's.
template <typename Body>
auto translated(Body body) {
  try {
    return body();
  } catch (const Error& error) {
    if (callback_failure) std::rethrow_exception(std::exchange(callback_failure, nullptr));
    if (error.status() == DARN_OUT_OF_MEMORY)
      C10_THROW_ERROR(OutOfMemoryError, c10::str("CUDA ", error.what()));
    C10_THROW_ERROR(Error, c10::str("darn: ", error.what()));
  }
}

}  // namespace darn::torch
