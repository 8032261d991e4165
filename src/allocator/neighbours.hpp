#pragma once

#include "driver/listener.hpp"

namespace darn::core {

class Allocator;
class DeviceAllocator;

// Acts on what the tap reports of the other libraries in the process; see Note [The tap]. Thread-safe.
//
// A profiler's callback inside one of darn's own driver calls, or a program's callback under a device's lock,
// may call the driver too. Such a thread holds darn's locks, so it is told that darn can do nothing.
class Neighbours final : public DriverListener {
 public:
  explicit Neighbours(Allocator& allocator) : allocator_(allocator) {}

  bool make_room(int device, std::size_t bytes) override;
  void capture_is_near(int device, StreamHandle stream) override;
  void capture_will_begin(int device) override;
  void capture_has_begun(int device, StreamHandle stream) override;
  bool stream_will_end(int device, StreamHandle stream) override;
  void peer_was_enabled(int owner) override;
  bool find_allocation(std::uintptr_t address, Allocation* found) override;
  int device_overflowing_at(std::uintptr_t address) override;
  Answer export_allocation(std::uintptr_t address, SegmentHandle* handle) override;
  Answer open_allocation(int device, const SegmentHandle& handle, std::uintptr_t* base) override;
  Answer close_allocation(std::uintptr_t base) override;

 private:
  bool is_inside_darn() const;
  DeviceAllocator* usable(int device) const;  // null if it is not open, or this thread is inside darn
  DeviceAllocator* reserver_of(std::uintptr_t address) const;

  Allocator& allocator_;
};

}  // namespace darn::core
