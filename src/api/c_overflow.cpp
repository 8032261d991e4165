#include "api/boundary.hpp"
#include "darn/private.h"

using namespace darn::core;

void darn_private_end_step() noexcept {
  const Allocator* allocator = Process::allocator_if_running();
  if (allocator == nullptr || !allocator->has_overflowed()) return;
  darn_private_write_journal("round\n");
  for (DeviceAllocator* device : allocator->open_devices()) device->overflow.end_step();
}

darn_status darn_private_try_overflow(int device) noexcept {
  return with_device(device, [](DeviceAllocator& target) { return target.overflow.probe(); });
}

void darn_private_set_caller_writer(darn_stack_writer writer) noexcept { Stack::set_caller_writer(writer); }
