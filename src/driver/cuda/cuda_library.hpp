#pragma once

#include <cuda.h>

#include "base/result.hpp"

namespace darn::core {

// The entry points that darn needs. cuda.h maps some of these names to versioned ones, and both the members
// and the looked-up symbols follow that mapping, so signatures always match the header.
#define DARN_CUDA_FUNCTIONS(X)         \
  X(cuInit)                            \
  X(cuGetErrorName)                    \
  X(cuGetErrorString)                  \
  X(cuDeviceGet)                       \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGetAttribute)              \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuDevicePrimaryCtxRelease)         \
  X(cuCtxGetCurrent)                   \
  X(cuCtxPushCurrent)                  \
  X(cuCtxPopCurrent)                   \
  X(cuCtxSynchronize)                  \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuMemGetInfo)                      \
  X(cuMemGetAllocationGranularity)     \
  X(cuMemAddressReserve)               \
  X(cuMemAddressFree)                  \
  X(cuMemCreate)                       \
  X(cuMemRelease)                      \
  X(cuMemMap)                          \
  X(cuMemSetAccess)                    \
  X(cuMemUnmap)                        \
  X(cuMemAlloc)                        \
  X(cuMemFree)                         \
  X(cuStreamCreate)                    \
  X(cuStreamDestroy)                   \
  X(cuStreamGetId)                     \
  X(cuStreamIsCapturing)               \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventQuery)

// libcuda, opened at run time and never closed.
struct CudaLibrary {
  static Result<CudaLibrary> load();

  // Turns a driver result into a status that names `call`.
  Status check(CUresult result, const char* call) const;

#define DARN_MEMBER(function) decltype(&::function) function = nullptr;  // NOLINT(bugprone-macro-parentheses)
  DARN_CUDA_FUNCTIONS(DARN_MEMBER)
#undef DARN_MEMBER

  // Spelled out because headers of one release lack them: this is the version that every 12.x and 13.x
  // driver has.
  CUresult (*get_capture_info)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**,
                               size_t*) = nullptr;
  CUresult (*record_context_event)(CUcontext, CUevent) = nullptr;  // null before 12.5
};

}  // namespace darn::core
