#pragma once

#include <cstddef>
#include <functional>
#include <utility>

#include "darn/darn.hpp"

namespace darn {

// Owns some memory, and knows how to give it back.
class Buffer {
 public:
  using Deleter = std::function<void(void*)>;  // must not throw

  Buffer() = default;

  // Device memory, which is freed in the order of `stream`.
  DARN_RESOLVES Buffer(Device device, std::size_t size, Stream stream = nullptr)
      : data_(device.allocate(size, stream)), size_(size), deleter_(darn_free) {}

  static Buffer pinned(std::size_t size, int device = DARN_CURRENT_DEVICE) {
    return adopt(darn::pinned::allocate(size, device), size, darn_free_pinned);
  }

  // Takes over memory from any source.
  static Buffer adopt(void* data, std::size_t size, Deleter deleter) {
    Buffer buffer;
    buffer.data_ = data;
    buffer.size_ = size;
    buffer.deleter_ = std::move(deleter);
    return buffer;
  }

  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).swap(*this);
    return *this;
  }
  ~Buffer() {
    if (data_ != nullptr && deleter_) deleter_(data_);
  }

  template <typename T = void>
  T* data() const noexcept {
    return static_cast<T*>(data_);
  }
  std::size_t size() const noexcept { return size_; }  // in bytes

  // The caller now owns the memory.
  [[nodiscard]] void* release() noexcept {
    size_ = 0;
    return std::exchange(data_, nullptr);
  }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    deleter_.swap(other.deleter_);
  }

  void* data_ = nullptr;
  std::size_t size_ = 0;
  Deleter deleter_;
};

}  // namespace darn
