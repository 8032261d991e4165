#include "allocator/neighbours.hpp"

#include <algorithm>

#include "allocator/allocator.hpp"
#include "base/text.hpp"

namespace darn::core {
namespace {

// The driver's error codes cannot carry darn's reason.
DriverListener::Answer refuse_aloud(const char* action, const Status& cause) {
  tell_user(concat("cannot ", action, ": ", cause.message()));
  return cause.code() == DARN_OUT_OF_MEMORY ? DriverListener::Answer::kOutOfMemory
                                            : DriverListener::Answer::kRefused;
}

}  // namespace

bool Neighbours::is_inside_darn() const {
  return allocator_.driver().is_in_call() ||
         std::ranges::any_of(allocator_.open_devices(), [](const DeviceAllocator* device) {
           return device->lock.mutex.is_held_by_this_thread();
         });
}

DeviceAllocator* Neighbours::usable(int device) const {
  const Result<DeviceAllocator*> found = allocator_.device_if_open(device);
  return found.ok() && !is_inside_darn() ? *found : nullptr;
}

// A device's lock can be held across a wait for a collective, which may need a library's question about its
// own memory to be answered first. So this takes no such lock.
DeviceAllocator* Neighbours::reserver_of(std::uintptr_t address) const {
  if (is_inside_darn()) return nullptr;
  for (DeviceAllocator* device : allocator_.open_devices()) {
    if (device->driver->may_have_reserved(address)) return device;
  }
  return nullptr;
}

bool Neighbours::make_room(int device, std::size_t bytes) {
  DeviceAllocator* full = usable(device);
  return full != nullptr && full->reclaimer.make_room(bytes, full->settings.neighbour_patience);
}

void Neighbours::capture_is_near(int device, StreamHandle stream) {
  if (DeviceAllocator* capturing = usable(device)) capturing->router.take_last_fence(stream);
}

// A stream of any device may join the capture.
void Neighbours::capture_will_begin(int device) {
  if (is_inside_darn()) return;
  for (DeviceAllocator* each : allocator_.open_devices()) {
    if (each->ordinal == device) each->timeline.await_waits();
    each->router.prepare_for_capture();
  }
}

// If the capture cannot be followed now, its first request tries again and reports the error.
void Neighbours::capture_has_begun(int device, StreamHandle stream) {
  if (DeviceAllocator* capturing = usable(device)) capturing->router.follow_new_capture(stream).ignore();
}

bool Neighbours::stream_will_end(int device, StreamHandle stream) {
  DeviceAllocator* owner = usable(device);
  if (owner != nullptr) owner->retire_stream(stream, DeviceAllocator::Graphs::kLiveOn);
  return owner != nullptr;
}

void Neighbours::peer_was_enabled(int owner) {
  DeviceAllocator* device = usable(owner);
  if (const Status status = device == nullptr ? Status() : device->grant_access_again(); !status.ok())
    refuse_aloud("give a peer access to darn's memory", status);
}

// An id has its top bit set, so that it is none of the driver's, and the next bit if it is an import's.
bool Neighbours::find_allocation(std::uintptr_t address, Allocation* found) {
  if (DeviceAllocator* device = reserver_of(address)) {
    const std::optional<Allocation> own = device->exports.find_allocation(address);
    const std::optional<Allocation> any = own ? own : device->importer.find(address);
    if (!any) return false;
    *found = *any;
    found->id = hash_bits(found->id + found->base, 62) | std::uint64_t{own ? 2U : 3U} << 62;
    return true;
  }
  return false;
}

// Some programs ask at every call, so this takes no lock until some device has overflowed.
int Neighbours::device_overflowing_at(std::uintptr_t address) {
  DeviceAllocator* device = allocator_.has_overflowed() ? reserver_of(address) : nullptr;
  if (device == nullptr) return -1;
  const Call call(device->lock);
  return device->overflow.holds(address) ? device->ordinal : -1;
}

DriverListener::Answer Neighbours::export_allocation(std::uintptr_t address, SegmentHandle* handle) {
  if (DeviceAllocator* device = reserver_of(address)) {
    std::optional<Result<SegmentHandle>> exported = device->exports.export_allocation(address);
    if (!exported) return Answer::kNotMine;
    if (!exported->ok()) return refuse_aloud("make an IPC handle", exported->take_status());
    *handle = **exported;
    return Answer::kDone;
  }
  return Answer::kNotMine;
}

DriverListener::Answer Neighbours::open_allocation(int device, const SegmentHandle& handle,
                                                   std::uintptr_t* base) {
  Result<Address> address = [&]() -> Result<Address> {
    if (is_inside_darn()) return Status(DARN_INVALID_STATE, "this thread is inside a call to darn");
    DARN_LET(target, allocator_.device(device));
    return target->importer.import({handle.data(), handle.size()});
  }();
  if (!address.ok()) return refuse_aloud("open an IPC handle", address.take_status());
  *base = *address;
  return Answer::kDone;
}

DriverListener::Answer Neighbours::close_allocation(std::uintptr_t base) {
  DeviceAllocator* device = reserver_of(base);
  if (device == nullptr || !device->importer.find(base)) return Answer::kNotMine;
  return device->importer.close(base).ok() ? Answer::kDone : Answer::kRefused;
}

}  // namespace darn::core
