#pragma once

// CCCL 3.0 has memory resources only on request.
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif

#include <cstddef>
#include <cuda/memory_resource>
#include <cuda/version>
#if __has_include(<cuda/stream>)
#include <cuda/stream>
#else
#include <cuda/stream_ref>
#endif

#include "darn/darn.hpp"

namespace darn {

// One device's memory as a cuda::mr resource, which is also what RMM takes. It holds nothing but the device's
// number. The calls that name no stream use DARN_ANY_STREAM.
class DARN_RESOLVES DeviceResource {
 public:
  explicit DeviceResource(int device) noexcept : device_(device) {}

  void* allocate(cuda::stream_ref stream, std::size_t size,
                 std::size_t alignment = detail::kAlignment) const {
    return allocate_on(detail::resolve(stream.get()), size, alignment);
  }
  void deallocate(cuda::stream_ref stream, void* pointer, std::size_t /*size*/,
                  std::size_t alignment = detail::kAlignment) const noexcept {
    darn_free_on(block_of(pointer, alignment), device_, detail::resolve(stream.get()));
  }

  void* allocate_sync(std::size_t size, std::size_t alignment = detail::kAlignment) const {
    return allocate_on(DARN_ANY_STREAM, size, alignment);
  }
  void deallocate_sync(void* pointer, std::size_t /*size*/,
                       std::size_t alignment = detail::kAlignment) const noexcept {
    darn_free_on(block_of(pointer, alignment), device_, DARN_ANY_STREAM);
  }

#if CCCL_VERSION < 3001000
  // The same four, as CCCL 3.0 names them.
  void* allocate_async(std::size_t size, std::size_t alignment, cuda::stream_ref stream) const {
    return allocate(stream, size, alignment);
  }
  void deallocate_async(void* pointer, std::size_t size, std::size_t alignment,
                        cuda::stream_ref stream) const noexcept {
    deallocate(stream, pointer, size, alignment);
  }
  void* allocate(std::size_t size, std::size_t alignment = detail::kAlignment) const {
    return allocate_sync(size, alignment);
  }
  void deallocate(void* pointer, std::size_t size,
                  std::size_t alignment = detail::kAlignment) const noexcept {
    deallocate_sync(pointer, size, alignment);
  }
#endif

  bool operator==(const DeviceResource& other) const noexcept { return device_ == other.device_; }
  bool operator!=(const DeviceResource& other) const noexcept { return device_ != other.device_; }
  friend constexpr void get_property(const DeviceResource& /*resource*/,
                                     cuda::mr::device_accessible /*tag*/) noexcept {}

 private:
  void* allocate_on(Stream stream, std::size_t size, std::size_t alignment) const {
    void* block = nullptr;
    detail::check_allocation(darn_allocate(device_, detail::padded(size, alignment), stream, &block));
    return block == nullptr || alignment <= detail::kAlignment ? block
                                                               : detail::next_multiple(block, alignment);
  }

  static void* block_of(void* pointer, std::size_t alignment) noexcept {
    if (pointer == nullptr || alignment <= detail::kAlignment) return pointer;
    BlockInfo block{};
    block.struct_size = sizeof block;
    return darn_find_block(pointer, &block) == DARN_OK ? block.address : pointer;
  }

  int device_;
};

}  // namespace darn
