#include "driver/hip/hip_library.hpp"

#include "driver/vendor.hpp"

namespace darn::core {
namespace {

// A framework may have brought a runtime of its own, and a process must not have two.
void* open_runtime() {
  const auto open = [](int major, int flags) {
    return dlopen(concat("libamdhip64.so.", major).c_str(), RTLD_NOW | RTLD_LOCAL | flags);
  };
  constexpr int kOldestMajor = 4;
  for (int major = kOldestMajor; major <= HIP_VERSION_MAJOR + 4; ++major) {
    if (void* loaded = open(major, RTLD_NOLOAD)) return loaded;
  }
  return open(HIP_VERSION_MAJOR, 0);
}

Status check_version(void* library) {
  decltype(&hipRuntimeGetVersion) get_version = nullptr;
  DARN_TRY(bind_symbol(library, get_version, "hipRuntimeGetVersion"));
  int version = 0;
  if (get_version(&version) != hipSuccess)
    return {DARN_UNAVAILABLE, "the HIP runtime cannot start, or finds no device"};
  const int major = version / 10'000'000;
  const int minor = version / 100'000 % 100;
  if (major == HIP_VERSION_MAJOR && minor == HIP_VERSION_MINOR) return {};
  return {DARN_UNAVAILABLE, concat("darn was built against HIP ", HIP_VERSION_MAJOR, ".", HIP_VERSION_MINOR,
                                   ", but the runtime is ", major, ".", minor,
                                   "; build darn again, with ROCM_PATH naming that release")};
}

}  // namespace

Result<HipLibrary> HipLibrary::load() {
  void* library = open_runtime();
  if (library == nullptr)
    return Status(DARN_UNAVAILABLE, concat("no HIP runtime was found (", dlerror(), ")"));
  DARN_TRY(check_version(library));
  HipLibrary hip;
#define DARN_BIND(function) DARN_TRY(bind_symbol(library, hip.function, DARN_SYMBOL_NAME(function)));
  DARN_HIP_FUNCTIONS(DARN_BIND)
  DARN_BIND(hipMalloc)
#undef DARN_BIND
  bind_symbol(library, hip.get_stream_id, "hipStreamGetId").ignore();
  return hip;
}

Status HipLibrary::check(hipError_t result, const char* call) const {
  if (result == hipSuccess) return {};
  static_cast<void>(hipGetLastError());
  const bool lacking = result == hipErrorNotSupported || result == hipErrorNoDevice;
  const darn_status otherwise = lacking ? DARN_UNAVAILABLE : DARN_DRIVER_ERROR;
  return {result == hipErrorOutOfMemory ? DARN_OUT_OF_MEMORY : otherwise,
          concat(call, " failed: ", hipGetErrorName(result))};
}

}  // namespace darn::core
