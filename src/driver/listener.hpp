#pragma once

// The tap includes this header and has no C++ runtime, so only plain types appear here.

#include <array>
#include <cstddef>
#include <cstdint>

namespace darn::core {

enum class StreamHandle : std::uintptr_t { kDefault, kAny = ~std::uintptr_t{1} };  // no driver sees kAny

using SegmentHandle = std::array<char, 64>;

// A handle that begins with these bytes is darn's and not the driver's.
inline constexpr std::array kHandleMagic{'\xDA', 'd', 'a', 'r', 'n'};

// Is told what other libraries ask of the driver, and answers for darn's pages. Any thread may call, also one
// that is inside a call to darn.
class DriverListener {
 public:
  enum class Answer : std::uint8_t { kNotMine, kDone, kRefused, kOutOfMemory };

  // What other libraries should take for the allocation around an address.
  struct Allocation {
    std::uintptr_t base = 0;
    std::size_t size = 0;
    std::uint64_t id = 0;  // it changes whenever the range or any page behind it does
    bool exportable = false;
  };

  // The driver has refused `bytes` to another library. Returns whether darn has given any memory back.
  virtual bool make_room(int device, std::size_t bytes) = 0;

  // These three come in this order. DriverDevice::sees_capture() turns true between the first two, and the
  // capture begins between the last two.
  virtual void capture_is_near(int device, StreamHandle stream) = 0;
  virtual void capture_will_begin(int device) = 0;
  virtual void capture_has_begun(int device, StreamHandle stream) = 0;

  // For a stream that DriverDevice::watch_stream() has accepted. If it returns false, darn may go on using
  // the stream, which must then not be destroyed.
  virtual bool stream_will_end(int device, StreamHandle stream) = 0;

  virtual void peer_was_enabled(int owner) = 0;

  // Returns false unless `address` lies in a heap's block, in a graph's heap, or in imported pages.
  virtual bool find_allocation(std::uintptr_t address, Allocation* found) = 0;

  // The device whose blocks have overflowed into the host pages at `address`, or -1.
  virtual int device_overflowing_at(std::uintptr_t address) = 0;

  virtual Answer export_allocation(std::uintptr_t address, SegmentHandle* handle) = 0;
  virtual Answer open_allocation(int device, const SegmentHandle& handle, std::uintptr_t* base) = 0;
  virtual Answer close_allocation(std::uintptr_t base) = 0;

 protected:
  ~DriverListener() = default;
};

}  // namespace darn::core
