// Makes darn's device 0 the allocator of PyTorch's CPU tensors. On the host backend, a job without a GPU then
// goes through the same requests, observers and journal as one with a GPU.

#include <c10/core/CPUAllocator.h>

#include "darn/darn.hpp"

namespace {

void free_from_darn(void* block) {
  if (block != nullptr) darn::free(block);
}

struct OnDarn : c10::Allocator {
  c10::DataPtr allocate(std::size_t size) override {
    void* block = nullptr;
    if (size > 0 && darn_allocate(0, size, nullptr, &block) != DARN_OK)
      C10_THROW_ERROR(OutOfMemoryError, darn_last_error());
    return {block, block, free_from_darn, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return free_from_darn; }
  void copy_data(void* to, const void* from, std::size_t size) const override {
    default_copy_data(to, from, size);
  }
};

}  // namespace

extern "C" [[gnu::visibility("default")]] void put_cpu_tensors_on_darn() {
  c10::SetCPUAllocator(new OnDarn, UINT8_MAX);
}
