#pragma once

#include <cstddef>
#include <cstring>
#include <memory_resource>

#include "darn/darn.hpp"

namespace darn {

// Pinned memory for std::pmr containers. After an asynchronous copy, call darn::pinned::record_stream() with
// any pointer into the container, or copy with Device::copy_async().
class PinnedResource final : public std::pmr::memory_resource {
 public:
  explicit PinnedResource(int device = DARN_CURRENT_DEVICE) noexcept : device_(device) {}

 private:
  // An over-aligned allocation keeps the address of its block just below itself.
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    void* block = nullptr;
    detail::check_allocation(
        darn_allocate_pinned(device_, detail::padded(size == 0 ? 1 : size, alignment), &block));
    if (alignment <= detail::kAlignment) return block;
    char* aligned = detail::next_multiple(block, alignment);
    std::memcpy(aligned - sizeof block, &block, sizeof block);
    return aligned;
  }

  void do_deallocate(void* pointer, std::size_t /*size*/, std::size_t alignment) override {
    if (alignment > detail::kAlignment)
      std::memcpy(&pointer, static_cast<char*>(pointer) - sizeof pointer, sizeof pointer);
    darn_free_pinned(pointer);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override {
    return dynamic_cast<const PinnedResource*>(&other) != nullptr;
  }

  int device_;
};

}  // namespace darn
