#include "real_driver.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstring>

namespace darn::tap {
namespace {

constexpr const char* kDriverName = "libcuda.so.1";

void* driver = nullptr;
std::array<void*, kFunctions.size()> real_functions;
std::array<void*, kFunctions.size()> own_functions;
std::atomic<bool> has_given_unknown_function{false};

const char* own_path() {
  Dl_info self{};
  dladdr(&driver, &self);
  return self.dli_fname;
}

link_map* map_of(void* library) {
  link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return map;
}

// A library cannot both have the driver's soname and ask the loader for the driver by that name. So the tap
// is linked under a name of its own, which lets the loader find the very driver that the program would have
// got, and takes the driver's name here. The loader compares a wanted name with each library's soname, in the
// order of loading, so the tap wins unless the driver was loaded before it.
//
// The loader looks the tap's dependencies up again for each library that needs the tap. So from now on the
// tap names the driver by its path.
void take_drivers_name(void* self) {
  const auto first = [entries = map_of(self)->l_ld](ElfW(Sxword) tag) -> auto& {
    ElfW(Dyn)* entry = entries;
    while (entry->d_tag != tag) ++entry;
    return entry->d_un.d_val;
  };
  first(DT_SONAME) = first(DT_NEEDED);  // the driver is first on the link line
  first(DT_NEEDED) = reinterpret_cast<std::uintptr_t>(map_of(driver)->l_name) - first(DT_STRTAB);
}

// The tap's own handle is opened by its path, because a lookup by soname would make the loader keep that
// name.
void bind() {
  driver = dlopen(kDriverName, RTLD_NOW | RTLD_NOLOAD);
  void* self = dlopen(own_path(), RTLD_NOW | RTLD_NOLOAD);
  for (std::size_t i = 0; i < kFunctions.size(); ++i) {
    real_functions[i] = dlsym(driver, kFunctions[i].symbol.data());
    own_functions[i] = dlsym(self, kFunctions[i].symbol.data());
  }
  take_drivers_name(self);
}

// The second library is empty. It has the driver's other name, libcuda.so, and depends on the tap.
[[gnu::constructor]] void start() {
  real_driver();
  load_beside("libdarn_tap_alias.so");
  dlerror();
}

// Replaces an answer of cuGetProcAddress. It does so only if the driver gives the same answer for a version
// that the tap knows, because a later version of a function may have other parameters.
void substitute(std::string_view name, void** answer) {
  for (std::size_t i = 0; i < kFunctions.size(); ++i) {
    const auto [symbol, since] = kFunctions[i];
    if (since == 0 || !symbol.starts_with(name) ||
        (symbol.size() > name.size() && symbol[name.size()] != '_'))
      continue;
    const cuuint64_t flags = symbol.ends_with("_ptsz") ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                                       : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
    void* known = nullptr;
    CUdriverProcAddressQueryResult found{};
    call("cuGetProcAddress_v2", name.data(), &known, since, flags,
         &found);  // NOLINT(*-stringview-data-usage)
    if (known == *answer && real_functions[i] != nullptr) {
      *answer = own_functions[i];
      return;
    }
  }
  if (name.starts_with("cuStreamBegin") || name == "cuStreamDestroy") has_given_unknown_function = true;
}

}  // namespace

// Another library's constructor may call the driver before the tap's own constructor has run.
void* real_driver() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, bind);
  return driver;
}

void* real_function(Symbol symbol) {
  real_driver();
  return real_functions[symbol.index];
}

bool may_miss_calls() { return has_given_unknown_function; }

void* load_beside(const char* name) {
  if (void* loaded = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  const char* self = own_path();
  const char* slash = std::strrchr(self, '/');
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%.*s%s", slash == nullptr ? 0 : static_cast<int>(slash + 1 - self),
                self, name);
  return dlopen(path.data(), RTLD_NOW);
}

// NOLINTBEGIN(readability-identifier-naming): these have the driver's names.

DARN_TAP(cuGetProcAddress, const char* name, void** answer, int version, cuuint64_t flags) {
  const CUresult result = call("cuGetProcAddress", name, answer, version, flags);
  if (result == CUDA_SUCCESS && *answer != nullptr) substitute(name, answer);
  return result;
}

DARN_TAP(cuGetProcAddress_v2, const char* name, void** answer, int version, cuuint64_t flags,
         CUdriverProcAddressQueryResult* found) {
  const CUresult result = call("cuGetProcAddress_v2", name, answer, version, flags, found);
  if (result == CUDA_SUCCESS && *answer != nullptr) substitute(name, answer);
  return result;
}

// NOLINTEND(readability-identifier-naming)

}  // namespace darn::tap
