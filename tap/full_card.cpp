// The calls that take device memory. When the card is full, darn gives idle memory back and they are tried
// again.

#include "real_driver.hpp"
#include "sightings.hpp"

namespace darn::tap {
namespace {

constexpr CUdevice kCurrentDevice = -1;

// `bytes` is 0 where the size is not known. Other threads may take the memory that darn has given back, so
// there are a few rounds.
template <typename... Arguments>
CUresult call_with_room(CUdevice device, std::size_t bytes, Symbol symbol, Arguments... arguments) {
  constexpr int kRounds = 3;
  CUresult result = call(symbol, arguments...);
  for (int round = 0; round < kRounds && result == CUDA_ERROR_OUT_OF_MEMORY; ++round) {
    if (device == kCurrentDevice && call("cuCtxGetDevice", &device) != CUDA_SUCCESS) break;
    if (listener() == nullptr || !listener()->make_room(device, bytes)) break;
    result = call(symbol, arguments...);
  }
  return result;
}

template <typename... Arguments>
CUresult call_with_room(Symbol symbol, Arguments... arguments) {
  return call_with_room(kCurrentDevice, 0, symbol, arguments...);
}

CUresult note_created(CUresult result, const CUstream* stream) {
  CUcontext context = nullptr;
  CUdevice device = 0;
  if (result == CUDA_SUCCESS && call("cuCtxGetCurrent", &context) == CUDA_SUCCESS &&
      call("cuCtxGetDevice", &device) == CUDA_SUCCESS)
    note_stream(*stream, context, device);
  return result;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these have the driver's names.

DARN_TAP(cuMemAlloc_v2, CUdeviceptr* address, size_t size) {
  return call_with_room(kCurrentDevice, size, "cuMemAlloc_v2", address, size);
}
DARN_TAP(cuMemAllocPitch_v2, CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
         unsigned unit) {
  return call_with_room("cuMemAllocPitch_v2", address, pitch, width, height, unit);
}
DARN_TAP(cuMemAllocAsync, CUdeviceptr* address, size_t size, CUstream stream) {
  return call_with_room(kCurrentDevice, size, "cuMemAllocAsync", address, size, stream);
}
DARN_TAP(cuMemAllocAsync_ptsz, CUdeviceptr* address, size_t size, CUstream stream) {
  return call_with_room(kCurrentDevice, size, "cuMemAllocAsync_ptsz", address, size, stream);
}
DARN_TAP(cuMemAllocFromPoolAsync, CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream) {
  return call_with_room(kCurrentDevice, size, "cuMemAllocFromPoolAsync", address, size, pool, stream);
}
DARN_TAP(cuMemAllocFromPoolAsync_ptsz, CUdeviceptr* address, size_t size, CUmemoryPool pool,
         CUstream stream) {
  return call_with_room(kCurrentDevice, size, "cuMemAllocFromPoolAsync_ptsz", address, size, pool, stream);
}
DARN_TAP(cuMemCreate, CUmemGenericAllocationHandle* page, size_t size, const CUmemAllocationProp* properties,
         unsigned long long flags) {
  if (properties == nullptr || properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
    return call("cuMemCreate", page, size, properties, flags);
  return call_with_room(properties->location.id, size, "cuMemCreate", page, size, properties, flags);
}
DARN_TAP(cuArrayCreate_v2, CUarray* array, const CUDA_ARRAY_DESCRIPTOR* shape) {
  return call_with_room("cuArrayCreate_v2", array, shape);
}
DARN_TAP(cuArray3DCreate_v2, CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return call_with_room("cuArray3DCreate_v2", array, shape);
}

// Code takes device memory too, as it is loaded or first looked up.
DARN_TAP(cuModuleLoad, CUmodule* module, const char* path) {
  return call_with_room("cuModuleLoad", module, path);
}
DARN_TAP(cuModuleLoadData, CUmodule* module, const void* image) {
  return call_with_room("cuModuleLoadData", module, image);
}
DARN_TAP(cuModuleLoadDataEx, CUmodule* module, const void* image, unsigned count, CUjit_option* options,
         void** values) {
  return call_with_room("cuModuleLoadDataEx", module, image, count, options, values);
}
DARN_TAP(cuModuleLoadFatBinary, CUmodule* module, const void* image) {
  return call_with_room("cuModuleLoadFatBinary", module, image);
}
DARN_TAP(cuModuleGetFunction, CUfunction* function, CUmodule module, const char* name) {
  return call_with_room("cuModuleGetFunction", function, module, name);
}
DARN_TAP(cuLibraryGetModule, CUmodule* module, CUlibrary library) {
  return call_with_room("cuLibraryGetModule", module, library);
}
DARN_TAP(cuKernelGetFunction, CUfunction* function, CUkernel kernel) {
  return call_with_room("cuKernelGetFunction", function, kernel);
}

DARN_TAP(cuGraphInstantiateWithFlags, CUgraphExec* runnable, CUgraph graph, unsigned long long flags) {
  return call_with_room("cuGraphInstantiateWithFlags", runnable, graph, flags);
}
DARN_TAP(cuGraphInstantiateWithParams, CUgraphExec* runnable, CUgraph graph, void* options) {
  return call_with_room("cuGraphInstantiateWithParams", runnable, graph, options);
}
DARN_TAP(cuGraphInstantiateWithParams_ptsz, CUgraphExec* runnable, CUgraph graph, void* options) {
  return call_with_room("cuGraphInstantiateWithParams_ptsz", runnable, graph, options);
}

DARN_TAP(cuStreamCreate, CUstream* stream, unsigned flags) {
  return note_created(call_with_room("cuStreamCreate", stream, flags), stream);
}
DARN_TAP(cuStreamCreateWithPriority, CUstream* stream, unsigned flags, int priority) {
  return note_created(call_with_room("cuStreamCreateWithPriority", stream, flags, priority), stream);
}

// NOLINTEND(readability-identifier-naming)

}  // namespace darn::tap
