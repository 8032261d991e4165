#pragma once

#include <cuda.h>

#include <cstdint>

#include "driver/listener.hpp"

namespace darn::core {

// Note [The tap]
//
// The tap is a small library that answers to the driver's name, libcuda.so.1, and depends on the real driver.
// It defines a short list of the driver's functions, and puts them in the answers of cuGetProcAddress too.
// All other functions resolve straight to the driver, so launches and copies cost nothing more.
//
// It holds no policy. It remembers the streams, captures and peers that it has seen, because darn may start
// later than the libraries that made them, and it passes everything else to a DriverListener.
//
// darn must be correct without it: a program may have loaded the driver first, and a library that opens the
// driver by its full path goes round it. So darn relies on hearing of a stream's end only if the tap has seen
// that stream's creation. darn's own calls go to the real driver.

inline constexpr CUdevice kAnyDevice = -1;

// What the tap offers to darn. Every function is thread-safe.
struct TapLink {
  void* (*real_driver)();  // a handle for dlsym()
  void (*listen)(DriverListener* listener);

  // Returns whether the listener will be told before `stream` is destroyed, and of every capture.
  bool (*watch_stream)(CUstream stream, CUcontext context);
  bool (*sees_capture)(CUdevice device);      // or kAnyDevice
  std::uint64_t (*peers_of)(CUdevice owner);  // a bit for each device that was given access
};

// A change to TapLink or DriverListener needs a new name, so that a tap of another release is not found.
inline constexpr const char* kTapLinkName = "darn_tap_link_1";

}  // namespace darn::core
