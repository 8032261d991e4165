#pragma once

// How the tap reaches the real driver, and takes its place. See Note [The tap].

#include <cuda.h>

#include <array>
#include <cstddef>
#include <string_view>

namespace darn::tap {

// `since` is the version of CUDA with which cuGetProcAddress gives that symbol. It is 0 for a function that
// the tap only calls.
struct Function {
  std::string_view symbol;
  int since = 0;
};

inline constexpr std::array kFunctions = std::to_array<Function>({
    {"cuGetProcAddress", 11030},
    {"cuGetProcAddress_v2", 12000},

    {"cuMemAlloc_v2", 3020},
    {"cuMemAllocPitch_v2", 3020},
    {"cuMemAllocAsync", 11020},
    {"cuMemAllocAsync_ptsz", 11020},
    {"cuMemAllocFromPoolAsync", 11020},
    {"cuMemAllocFromPoolAsync_ptsz", 11020},
    {"cuMemCreate", 10020},
    {"cuArrayCreate_v2", 3020},
    {"cuArray3DCreate_v2", 3020},
    {"cuModuleLoad", 2000},
    {"cuModuleLoadData", 2000},
    {"cuModuleLoadDataEx", 2010},
    {"cuModuleLoadFatBinary", 2000},
    {"cuModuleGetFunction", 2000},
    {"cuLibraryGetModule", 12000},
    {"cuKernelGetFunction", 12000},
    {"cuGraphInstantiateWithFlags", 11040},
    {"cuGraphInstantiateWithParams", 12000},
    {"cuGraphInstantiateWithParams_ptsz", 12000},

    {"cuStreamCreate", 2000},
    {"cuStreamCreateWithPriority", 5050},
    {"cuStreamDestroy", 2000},
    {"cuStreamDestroy_v2", 4000},
    {"cuStreamBeginCapture", 10000},
    {"cuStreamBeginCapture_ptsz", 10000},
    {"cuStreamBeginCapture_v2", 10010},
    {"cuStreamBeginCapture_v2_ptsz", 10010},
    {"cuStreamBeginCaptureToGraph", 12030},
    {"cuStreamBeginCaptureToGraph_ptsz", 12030},
    {"cuStreamBeginCaptureToCig", 13010},
    {"cuStreamBeginCaptureToCig_ptsz", 13010},
    {"cuStreamBeginRecaptureToGraph", 13030},
    {"cuStreamBeginRecaptureToGraph_ptsz", 13030},
    {"cuStreamEndCapture", 10000},
    {"cuStreamEndCapture_ptsz", 10000},
    {"cuStreamEndCaptureToCig", 13010},
    {"cuStreamEndCaptureToCig_ptsz", 13010},
    {"cuCtxEnablePeerAccess", 4000},

    {"cuMemGetAddressRange_v2", 3020},
    {"cuPointerGetAttribute", 4000},
    {"cuPointerGetAttributes", 7000},
    {"cuMemRetainAllocationHandle", 11000},
    {"cuIpcGetMemHandle", 4010},
    {"cuIpcOpenMemHandle", 4010},
    {"cuIpcOpenMemHandle_v2", 11000},
    {"cuIpcCloseMemHandle", 4010},

    {"cuCtxGetCurrent"},
    {"cuCtxGetDevice"},
    {"cuCtxPushCurrent_v2"},
    {"cuCtxPopCurrent_v2"},
    {"cuStreamGetCtx"},
    {"cuStreamIsCapturing"},
});

// One of kFunctions. A name that is not among them does not compile.
struct Symbol {
  consteval Symbol(const char* name) {
    while (kFunctions.at(index).symbol != name) ++index;
  }

  std::size_t index = 0;
};

void* real_driver();
void* real_function(Symbol symbol);  // null if this driver lacks it

// The arguments must have the types of the function's parameters.
template <typename... Arguments>
CUresult call(Symbol symbol, Arguments... arguments) {
  auto* const function = reinterpret_cast<CUresult (*)(Arguments...)>(real_function(symbol));
  return function == nullptr ? CUDA_ERROR_NOT_SUPPORTED : function(arguments...);
}

// Whether a library has been given a function for streams or captures that is newer than the tap.
bool may_miss_calls();

// Loads the library of that name from the tap's own folder, unless it is loaded already.
void* load_beside(const char* name);

}  // namespace darn::tap

// Begins the definition of a function that takes the place of the driver's. cuda.h renames many of them with
// macros, so the exported name is given to the assembler.
#define DARN_TAP(symbol, ...)                                                                       \
  extern "C" [[gnu::visibility("default")]] CUresult tapped_##symbol(__VA_ARGS__) __asm__(#symbol); \
  CUresult tapped_##symbol(__VA_ARGS__)
