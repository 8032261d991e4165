// Stands in for libcuda: two devices of 256 MiB, whose pages are anonymous files. It has what darn and the
// tap call, in plain types, and is for one thread at a time but for the export and release of pages.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace {

using Word = std::uintptr_t;

constexpr int kInvalidValue = 1, kOutOfMemory = 2, kWrongState = 401, kNotFound = 500, kDuringCapture = 900;
constexpr std::size_t kCapacity = std::size_t{256} << 20, kGranule = std::size_t{2} << 20;
constexpr Word kFirstContext = 100, kFirstStream = 0x1000;

struct Mapping {
  std::size_t size;
  int accessors = 0;  // a bit for each device
  bool on_host = false;
};
struct IpcHandle {
  std::array<char, 64> bytes;
};

std::mutex mutex;
std::size_t used = 0;
std::map<int, std::size_t> pages;  // by descriptor; an imported one takes no room
std::set<int> host_pages;          // nor do these
std::map<Word, Mapping> mappings;
std::map<Word, std::uint64_t> stream_ids;
std::set<Word> captures;
std::uint64_t last_id = 0;
std::atomic<int> stream_questions{0};
thread_local std::vector<Word> contexts{kFirstContext};

void* pointer(Word address) { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)

int take(std::size_t size) { return size > kCapacity - used ? kOutOfMemory : (used += size, 0); }

Word reserve(std::size_t size, int protection) {
  void* start =
      mmap(nullptr, size + kGranule, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return (reinterpret_cast<Word>(start) + kGranule - 1) / kGranule * kGranule;
}

const std::pair<const Word, Mapping>* mapping_at(Word address) {
  auto at = mappings.upper_bound(address);
  if (at == mappings.begin()) return nullptr;
  --at;
  return address < at->first + at->second.size ? &*at : nullptr;
}

template <typename T>
int give(T* out, auto value) {
  if (out != nullptr) *out = static_cast<T>(value);
  return 0;
}

int later_version() { return 0; }

}  // namespace

#define EXPORT extern "C" [[gnu::visibility("default")]] int
#define LOCKED const std::lock_guard lock(mutex)
#define SUCCEEDS(function) \
  EXPORT function() { return 0; }
#define UNUSED(function) \
  EXPORT function() { return kNotFound; }

// NOLINTBEGIN(readability-identifier-naming)

EXPORT stand_in_stream_questions() { return stream_questions; }
EXPORT stand_in_mappings() {
  LOCKED;
  return static_cast<int>(mappings.size());
}
EXPORT stand_in_accessors(Word address) { return mapping_at(address)->second.accessors; }

// clang-format off
SUCCEEDS(cuInit) SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuThreadExchangeStreamCaptureMode)
SUCCEEDS(cuMemAddressFree) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventQuery) SUCCEEDS(cuCtxEnablePeerAccess) SUCCEEDS(cuDeviceGetName) SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuStreamWaitEvent) SUCCEEDS(cuStreamUpdateCaptureDependencies)
UNUSED(cuGetErrorName) UNUSED(cuGetErrorString) UNUSED(cuDeviceGetPCIBusId) UNUSED(cuCtxGetId)
UNUSED(cuMemHostAlloc) UNUSED(cuUserObjectCreate) UNUSED(cuUserObjectRelease) UNUSED(cuGraphRetainUserObject)
UNUSED(cuMemHostRegister_v2) UNUSED(cuMemHostUnregister) UNUSED(cuMemcpyAsync) UNUSED(cuMemcpyPeerAsync)
UNUSED(cuMemsetD32Async) UNUSED(cuModuleLoadData) UNUSED(cuModuleGetFunction) UNUSED(cuModuleGetGlobal_v2)
UNUSED(cuModuleUnload) UNUSED(cuDeviceCanAccessPeer) UNUSED(cuDevicePrimaryCtxGetState)

EXPORT cuDeviceGetCount(int* count) { return give(count, 2); }
// clang-format on
EXPORT cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
EXPORT cuDeviceGetAttribute(int* value, int attribute) {
  return give(value, attribute == 102 || attribute == 103 || attribute == 141);
}
EXPORT cuDevicePrimaryCtxRetain(Word* context, int device) {
  return give(context, kFirstContext + Word(device));
}
EXPORT cuCtxGetCurrent(Word* context) { return give(context, contexts.back()); }
EXPORT cuCtxGetDevice(int* device) { return give(device, contexts.back() - kFirstContext); }
EXPORT cuCtxPushCurrent_v2(Word context) { return contexts.push_back(context), 0; }
EXPORT cuCtxPopCurrent_v2() { return contexts.pop_back(), 0; }
EXPORT cuEventCreate(Word* event) { return give(event, 1); }

// These destroy every capture, as the real ones do.
EXPORT cuCtxSynchronize() { return std::exchange(captures, {}).empty() ? 0 : kDuringCapture; }
EXPORT cuCtxRecordEvent() { return cuCtxSynchronize(); }

EXPORT cuStreamCreate(Word* stream) {
  for (*stream = kFirstStream; stream_ids.contains(*stream);) *stream += 16;
  stream_ids[*stream] = ++last_id;
  return 0;
}
EXPORT cuStreamDestroy_v2(Word stream) { return stream_ids.erase(stream), 0; }
EXPORT cuStreamGetCtx(Word /*stream*/, Word* context) { return give(context, kFirstContext); }
EXPORT cuStreamGetId(Word stream, std::uint64_t* id) {
  return ++stream_questions, give(id, stream_ids.at(stream));
}
EXPORT cuStreamIsCapturing(Word stream, int* status) {
  return ++stream_questions, give(status, captures.contains(stream));
}
EXPORT cuStreamGetCaptureInfo_v2(Word stream, int* status, std::uint64_t* id, Word* graph) {
  return give(id, stream) + give(graph, 0) + cuStreamIsCapturing(stream, status);
}
EXPORT cuStreamBeginCapture_v2(Word stream) { return captures.insert(stream).second ? 0 : kWrongState; }
EXPORT cuStreamEndCapture(Word stream) { return captures.erase(stream) == 1 ? 0 : kWrongState; }

EXPORT cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  return give(free, kCapacity - used) + give(total, kCapacity);
}
EXPORT cuMemGetAllocationGranularity(std::size_t* size) { return give(size, kGranule); }
EXPORT cuMemAddressReserve(Word* address, std::size_t size) {
  return give(address, reserve(size, PROT_NONE));
}

EXPORT cuMemCreate(Word* page, std::size_t size, const int* properties) {
  LOCKED;
  const std::size_t room = properties[2] == 3 ? 0 : size;  // the type of its location
  if (take(room) != 0) return kOutOfMemory;
  const int file = memfd_create("page", MFD_CLOEXEC);
  pages[file] = room;
  if (room == 0) host_pages.insert(file);
  return ftruncate(file, static_cast<off_t>(size)) + give(page, file);
}
EXPORT cuMemRelease(Word page) {
  LOCKED;
  used -= pages.extract(static_cast<int>(page)).mapped();
  host_pages.erase(static_cast<int>(page));
  return close(static_cast<int>(page));
}
EXPORT cuMemExportToShareableHandle(int* file, Word page) {
  return give(file, fcntl(static_cast<int>(page), F_DUPFD_CLOEXEC, 0));
}
EXPORT cuMemImportFromShareableHandle(Word* page, Word file) {
  LOCKED;
  return give(page, pages.emplace(fcntl(static_cast<int>(file), F_DUPFD_CLOEXEC, 0), 0).first->first);
}
EXPORT cuMemRetainAllocationHandle(Word* page, Word address) {
  return mapping_at(address) == nullptr ? kInvalidValue : give(page, 0);
}

EXPORT cuMemMap(Word address, std::size_t size, std::size_t /*offset*/, Word page) {
  LOCKED;
  const int file = static_cast<int>(page);
  mappings[address] = {.size = size, .on_host = host_pages.contains(file)};
  return mmap(pointer(address), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED;
}
EXPORT cuMemUnmap(Word address, std::size_t size) {
  LOCKED;
  mappings.erase(address);
  return mmap(pointer(address), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
         MAP_FAILED;
}
EXPORT cuMemSetAccess(Word address, std::size_t size, const std::array<int, 3>* access, std::size_t count) {
  LOCKED;
  for (auto at = mappings.find(address); at != mappings.end() && at->first < address + size; ++at) {
    for (std::size_t i = 0; i < count; ++i) at->second.accessors |= 1 << access[i][1];
  }
  return 0;
}

EXPORT cuMemAlloc_v2(Word* address, std::size_t size) {
  LOCKED;
  if (take(size) != 0) return kOutOfMemory;
  mappings[*address = reserve(size, PROT_READ | PROT_WRITE)] = {size};
  return 0;
}
EXPORT cuMemFree_v2(Word address) {
  LOCKED;
  return used -= mappings.extract(address).mapped().size, 0;
}

EXPORT cuMemGetAddressRange_v2(Word* base, std::size_t* size, Word address) {
  const auto* found = mapping_at(address);
  return found == nullptr ? kNotFound : give(base, found->first) + give(size, found->second.size);
}
EXPORT cuPointerGetAttribute(Word* value, int attribute, Word address) {
  constexpr int kMemoryType = 2, kRangeStart = 11, kRangeSize = 12;
  if (const auto* found = mapping_at(address); found != nullptr && attribute == kMemoryType)
    return give(value, found->second.on_host ? 1 : 2);
  return *value = 0, cuMemGetAddressRange_v2(attribute == kRangeStart ? value : nullptr,
                                             attribute == kRangeSize ? value : nullptr, address);
}
EXPORT cuPointerGetAttributes(unsigned count, const int* attributes, Word** values, Word address) {
  for (unsigned i = 0; i < count; ++i) cuPointerGetAttribute(values[i], attributes[i], address);
  return 0;
}

// A handle of its own holds only the address, and pages have none.
EXPORT cuIpcGetMemHandle(IpcHandle* handle, Word address) {
  const auto* found = mapping_at(address);
  if (found == nullptr || found->second.accessors != 0) return kInvalidValue;
  std::memcpy(handle, &found->first, sizeof address);
  return 0;
}
EXPORT cuIpcOpenMemHandle_v2(Word* address, IpcHandle handle) {
  std::memcpy(address, &handle, sizeof *address);
  return mappings.contains(*address) ? 0 : kInvalidValue;
}
EXPORT cuIpcCloseMemHandle(Word address) { return mappings.contains(address) ? 0 : kInvalidValue; }

// It gives each function's latest version, and from CUDA 99 on one that the tap cannot know.
EXPORT cuGetProcAddress_v2(const char* name, void** function, int version) {
  Dl_info self{};
  dladdr(&used, &self);
  void* library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  *function = version >= 99000 ? reinterpret_cast<void*>(later_version)
                               : dlsym(library, (name + std::string("_v2")).c_str());
  if (*function == nullptr) *function = dlsym(library, name);
  return *function == nullptr ? kNotFound : 0;
}

// NOLINTEND(readability-identifier-naming)
