// The calls that change what darn may do on a device: the ends of streams, captures, and peer access.

#include "real_driver.hpp"
#include "sightings.hpp"

namespace darn::tap {
namespace {

core::StreamHandle handle_of(CUstream stream) {
  return core::StreamHandle{reinterpret_cast<std::uintptr_t>(stream)};
}

// In a function whose name ends in _ptsz, null means the calling thread's own stream.
CUstream resolve(Symbol symbol, CUstream stream) {
  return stream == nullptr && kFunctions[symbol.index].symbol.ends_with("_ptsz") ? CU_STREAM_PER_THREAD
                                                                                 : stream;
}

// The legacy stream cannot capture, and a question about it would invalidate other streams' captures.
bool is_legacy(CUstream stream) { return stream == nullptr || stream == CU_STREAM_LEGACY; }

bool find_device(CUcontext context, CUdevice* device) {
  if (call("cuCtxPushCurrent_v2", context) != CUDA_SUCCESS) return false;
  const CUresult result = call("cuCtxGetDevice", device);
  call("cuCtxPopCurrent_v2", &context);
  return result == CUDA_SUCCESS;
}

bool find_device(CUstream stream, CUdevice* device) {
  if (stream == CU_STREAM_PER_THREAD) return call("cuCtxGetDevice", device) == CUDA_SUCCESS;
  CUcontext context = nullptr;
  return call("cuStreamGetCtx", stream, &context) == CUDA_SUCCESS && find_device(context, device);
}

// The capture is noted before it begins, so that no fence can slip in between.
template <typename... Arguments>
CUresult begin_capture(Symbol symbol, CUstream given, Arguments... arguments) {
  CUstream stream = resolve(symbol, given);
  CUdevice device = 0;
  if (is_legacy(stream) || !find_device(stream, &device)) return call(symbol, given, arguments...);
  if (listener() != nullptr) listener()->capture_is_near(device, handle_of(stream));
  note_capture(stream, device);
  if (listener() != nullptr) listener()->capture_will_begin(device);
  const CUresult result = call(symbol, given, arguments...);
  if (result != CUDA_SUCCESS) {
    forget_capture(stream);
  } else if (listener() != nullptr) {
    listener()->capture_has_begun(device, handle_of(stream));
  }
  return result;
}

// Some errors end the capture and others do not, so the driver is asked.
template <typename... Arguments>
CUresult end_capture(Symbol symbol, CUstream given, Arguments... arguments) {
  CUstream stream = resolve(symbol, given);
  const CUresult result = call(symbol, given, arguments...);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (result != CUDA_SUCCESS && !is_legacy(stream)) call("cuStreamIsCapturing", stream, &status);
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) forget_capture(stream);
  return result;
}

CUresult destroy(Symbol symbol, CUstream stream) {
  if (CUdevice device = 0; listener() != nullptr && is_watched(stream, &device)) {
    if (!listener()->stream_will_end(device, handle_of(stream))) return CUDA_SUCCESS;
  }
  forget_stream(stream);
  return call(symbol, stream);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these have the driver's names.

DARN_TAP(cuStreamDestroy, CUstream stream) { return destroy("cuStreamDestroy", stream); }
DARN_TAP(cuStreamDestroy_v2, CUstream stream) { return destroy("cuStreamDestroy_v2", stream); }

// Defines a function and its twin for per-thread default streams. `arguments` is in parentheses.
#define DARN_LIST(...) __VA_ARGS__
#define DARN_TAP_TWINS(symbol, body, arguments, ...)                           \
  DARN_TAP(symbol, __VA_ARGS__) { return body(#symbol, DARN_LIST arguments); } \
  DARN_TAP(symbol##_ptsz, __VA_ARGS__) { return body(#symbol "_ptsz", DARN_LIST arguments); }

#undef cuStreamBeginCapture
DARN_TAP_TWINS(cuStreamBeginCapture, begin_capture, (stream), CUstream stream)
DARN_TAP_TWINS(cuStreamBeginCapture_v2, begin_capture, (stream, mode), CUstream stream, int mode)
#undef cuStreamBeginCaptureToGraph
DARN_TAP_TWINS(cuStreamBeginCaptureToGraph, begin_capture, (stream, graph, nodes, edges, count, mode),
               CUstream stream, CUgraph graph, const void* nodes, const void* edges, size_t count, int mode)
#undef cuStreamBeginRecaptureToGraph
DARN_TAP_TWINS(cuStreamBeginRecaptureToGraph, begin_capture, (stream, mode, graph, callback, user),
               CUstream stream, int mode, CUgraph graph, void* callback, void* user)
#undef cuStreamBeginCaptureToCig
DARN_TAP_TWINS(cuStreamBeginCaptureToCig, begin_capture, (stream, options), CUstream stream, void* options)
#undef cuStreamEndCapture
DARN_TAP_TWINS(cuStreamEndCapture, end_capture, (stream, graph), CUstream stream, CUgraph* graph)
#undef cuStreamEndCaptureToCig
DARN_TAP_TWINS(cuStreamEndCaptureToCig, end_capture, (stream), CUstream stream)

DARN_TAP(cuCtxEnablePeerAccess, CUcontext peer, unsigned flags) {
  const CUresult result = call("cuCtxEnablePeerAccess", peer, flags);
  CUdevice accessor = 0;
  CUdevice owner = 0;
  if (result == CUDA_SUCCESS && call("cuCtxGetDevice", &accessor) == CUDA_SUCCESS &&
      find_device(peer, &owner)) {
    note_peer(accessor, owner);
    if (listener() != nullptr) listener()->peer_was_enabled(owner);
  }
  return result;
}

// NOLINTEND(readability-identifier-naming)

}  // namespace darn::tap
