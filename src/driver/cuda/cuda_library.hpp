#pragma once

#include <cuda.h>

#include "base/result.hpp"
#include "driver/cuda/tap_link.hpp"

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
  X(cuDevicePrimaryCtxGetState)        \
  X(cuDeviceGetPCIBusId)               \
  X(cuCtxGetDevice)                    \
  X(cuCtxGetId)                        \
  X(cuMemHostAlloc)                    \
  X(cuStreamGetCtx)                    \
  X(cuStreamWaitEvent)                 \
  X(cuUserObjectCreate)                \
  X(cuUserObjectRelease)               \
  X(cuGraphRetainUserObject)           \
  X(cuMemHostRegister)                 \
  X(cuMemHostUnregister)               \
  X(cuDeviceGetName)                   \
  X(cuPointerGetAttributes)            \
  X(cuMemcpyAsync)                     \
  X(cuMemcpyPeerAsync)                 \
  X(cuMemsetD32Async)                  \
  X(cuModuleLoadData)                  \
  X(cuModuleGetFunction)               \
  X(cuModuleGetGlobal)                 \
  X(cuModuleUnload)                    \
  X(cuLaunchKernel)                    \
  X(cuStreamSynchronize)               \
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
  X(cuDeviceCanAccessPeer)             \
  X(cuCtxEnablePeerAccess)             \
  X(cuMemExportToShareableHandle)      \
  X(cuMemImportFromShareableHandle)    \
  X(cuIpcGetMemHandle)                 \
  X(cuIpcOpenMemHandle)                \
  X(cuIpcCloseMemHandle)               \
  X(cuStreamCreate)                    \
  X(cuStreamDestroy)                   \
  X(cuStreamGetId)                     \
  X(cuStreamIsCapturing)               \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventQuery)

// For classes whose library is `cuda_`.
#define DARN_CUDA(function, ...) cuda_.check(cuda_.function(__VA_ARGS__), #function)
#define DARN_CUDA_GROW(function, ...) cuda_.check_growth(cuda_.function(__VA_ARGS__), #function)

// libcuda, opened at run time and never closed.
struct CudaLibrary {
  static Result<CudaLibrary> load();

  // Turns a driver result into a status that names `call`.
  Status check(CUresult result, const char* call) const;

  // The same for a call that takes device memory. WSL reports a full card there as "device not ready".
  Status check_growth(CUresult result, const char* call) const;

#define DARN_MEMBER(function) decltype(&::function) function = nullptr;  // NOLINT(bugprone-macro-parentheses)
  DARN_CUDA_FUNCTIONS(DARN_MEMBER)
#undef DARN_MEMBER

  // These are bound by exact version, since the header's plain names change meaning between releases. Only
  // the first two are in every driver. The graph queries came with 12.3, green contexts with 12.4, and the
  // fence with 12.5.
  CUresult (*set_capture_dependencies)(CUstream, CUgraphNode*, size_t, unsigned) = nullptr;
  CUresult (*get_capture_info)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**,
                               size_t*) = nullptr;
  CUresult (*get_capture_edges)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**,
                                const CUgraphEdgeData**, size_t*) = nullptr;
  CUresult (*get_node_edges)(CUgraphNode, CUgraphNode*, CUgraphEdgeData*, size_t*) = nullptr;
  CUresult (*get_green_context)(CUstream, void**) = nullptr;
  CUresult (*record_context_event)(CUcontext, CUevent) = nullptr;

  const TapLink* tap = nullptr;  // null if the tap is not in place

  // Tools such as torch_memory_saver are preloaded to take the place of the runtime's cudaMalloc and
  // cudaFree. If one is, these are its functions, and plain segments come from them. They return a
  // cudaError_t.
  int (*hooked_malloc)(void**, size_t) = nullptr;
  int (*hooked_free)(void*) = nullptr;

  // Also clears the runtime's last error, which the program would otherwise take for its own.
  static Status check_hooked(int error, const char* call);
};

}  // namespace darn::core
