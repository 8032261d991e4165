#include "driver/cuda/cuda_library.hpp"

#include "driver/vendor.hpp"

namespace darn::core {
namespace {

constexpr const char* kTooOld = "; darn needs a driver for CUDA 12 or later";

darn_status classify(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return DARN_OUT_OF_MEMORY;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_TOO_MANY_PEERS:
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
      return DARN_UNAVAILABLE;
    default:
      return DARN_DRIVER_ERROR;
  }
}

void bind_hooked_runtime(CudaLibrary& cuda) {
  Dl_info source{};
  if (dladdr(dlsym(RTLD_DEFAULT, "cudaMalloc"), &source) == 0 ||
      std::string_view(source.dli_fname).find("libcudart") != std::string_view::npos)
    return;
  if (bind_symbol(RTLD_DEFAULT, cuda.hooked_free, "cudaFree").ok())
    bind_symbol(RTLD_DEFAULT, cuda.hooked_malloc, "cudaMalloc").ignore();
}

}  // namespace

Result<CudaLibrary> CudaLibrary::load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return Status(DARN_UNAVAILABLE, concat("no NVIDIA driver was found (", dlerror(), ")"));
  }
  CudaLibrary cuda;
  if (bind_symbol(library, cuda.tap, kTapLinkName).ok()) library = cuda.tap->real_driver();
  bind_hooked_runtime(cuda);
#define DARN_BIND(function) \
  DARN_TRY(bind_symbol(library, cuda.function, DARN_SYMBOL_NAME(function), kTooOld));
  DARN_CUDA_FUNCTIONS(DARN_BIND)
#undef DARN_BIND
  DARN_TRY(bind_symbol(library, cuda.get_capture_info, "cuStreamGetCaptureInfo_v2", kTooOld));
  DARN_TRY(bind_symbol(library, cuda.set_capture_dependencies, "cuStreamUpdateCaptureDependencies", kTooOld));
  bind_symbol(library, cuda.get_green_context, "cuStreamGetGreenCtx").ignore();
  bind_symbol(library, cuda.get_capture_edges, "cuStreamGetCaptureInfo_v3").ignore();
  bind_symbol(library, cuda.get_node_edges, "cuGraphNodeGetDependencies_v2").ignore();
  bind_symbol(library, cuda.record_context_event, "cuCtxRecordEvent").ignore();
  return cuda;
}

Status CudaLibrary::check(CUresult result, const char* call) const {
  if (result == CUDA_SUCCESS) return {};
  const char* name = nullptr;
  const char* description = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &description) != CUDA_SUCCESS) {
    return {classify(result), concat(call, " failed with CUDA error ", static_cast<int>(result))};
  }
  return {classify(result), concat(call, " failed: ", description, " (", name, ")")};
}

Status CudaLibrary::check_hooked(int error, const char* call) {
  constexpr int kMemoryAllocation = 2;
  if (error == 0) return {};
  if (int (*clear)() = nullptr; bind_symbol(RTLD_DEFAULT, clear, "cudaGetLastError").ok()) clear();
  return {error == kMemoryAllocation ? DARN_OUT_OF_MEMORY : DARN_DRIVER_ERROR,
          concat("a preloaded library's ", call, " failed with CUDA error ", error)};
}

Status CudaLibrary::check_growth(CUresult result, const char* call) const {
  Status status = check(result, call);
  return result == CUDA_ERROR_NOT_READY ? Status(DARN_OUT_OF_MEMORY, status.message()) : std::move(status);
}

}  // namespace darn::core
