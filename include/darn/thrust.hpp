#pragma once

#include <cuda_runtime_api.h>
#include <thrust/device_malloc_allocator.h>
#include <thrust/system/cuda/execution_policy.h>

#include <cstddef>
#include <cstdint>

#include "darn/darn.hpp"

namespace darn {

// For thrust::device_vector, and for the temporary memory of algorithms. It allocates on the device that was
// current when it was made. Without a stream it behaves as cudaMalloc does, which is safe for work on any.
template <typename T>
class ThrustAllocator : public thrust::device_malloc_allocator<T> {
 public:
  template <typename U>
  struct rebind {  // NOLINT(readability-identifier-naming)
    using other = ThrustAllocator<U>;
  };

  ThrustAllocator() : ThrustAllocator(DARN_ANY_STREAM) {}
  DARN_RESOLVES explicit ThrustAllocator(Stream stream) : stream_(detail::resolve(stream)) {
    cudaGetDevice(&device_);
  }

  template <typename U>
  ThrustAllocator(const ThrustAllocator<U>& other) : device_(other.device_), stream_(other.stream_) {}

  thrust::device_ptr<T> allocate(std::size_t count) {
    static_assert(alignof(T) <= detail::kAlignment);
    void* block = nullptr;
    const std::size_t size = count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T);
    detail::check_allocation(darn_allocate(device_, size, stream_, &block));
    return thrust::device_ptr<T>(static_cast<T*>(block));
  }

  void deallocate(thrust::device_ptr<T> block, std::size_t /*count*/) noexcept { darn_free(block.get()); }

 private:
  template <typename U>
  friend class ThrustAllocator;

  int device_ = 0;
  Stream stream_;
};

// Runs an algorithm on `stream`, with its temporary memory from darn.
DARN_RESOLVES inline auto thrust_policy(cudaStream_t stream = nullptr) {
  return thrust::cuda::par(ThrustAllocator<char>(stream)).on(stream);
}

}  // namespace darn
