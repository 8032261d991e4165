#pragma once

// What the tap has seen, and who wants to hear of it. Thread-safe.

#include <cuda.h>

#include "driver/listener.hpp"

namespace darn::tap {

core::DriverListener* listener();  // null until darn has started, and in a forked child

void note_stream(CUstream stream, CUcontext context, CUdevice device);
void forget_stream(CUstream stream);                 // and any capture that began on it
bool is_watched(CUstream stream, CUdevice* device);  // by darn

// CU_STREAM_PER_THREAD stands for the calling thread's own stream.
void note_capture(CUstream stream, CUdevice device);
void forget_capture(CUstream stream);

void note_peer(CUdevice accessor, CUdevice owner);

}  // namespace darn::tap
