#include "driver/hip/hip_driver.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "base/lock.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "driver/hip/hip_library.hpp"
#include "driver/vendor.hpp"

namespace darn::core {
namespace {

// Each call runs on the right device, and may come during another thread's capture.
#define DARN_HIP(function, ...) (Scope(hip_, ordinal_), hip_.check(hip_.function(__VA_ARGS__), #function))

hipStream_t native(StreamHandle stream) { return to_native<hipStream_t>(stream); }
hipEvent_t native(Event event) { return to_native<hipEvent_t>(event); }
hipMemGenericAllocationHandle_t native(PageHandle page) {
  return to_native<hipMemGenericAllocationHandle_t>(page);
}

constexpr StreamHandle kLegacyStream{1};  // older headers have no name for it

hipMemAccessDesc read_write(int device) {
  hipMemAccessDesc access{};
  access.location.type = hipMemLocationTypeDevice;
  access.location.id = device;
  access.flags = hipMemAccessFlagsProtReadWrite;
  return access;
}

// Odd, whereas those of other streams are even.
std::uint64_t id_of_this_threads_stream() { return 2 * thread_serial() + 1; }

class Scope {
 public:
  Scope(const HipLibrary& hip, int device) : hip_(hip) {
    switched_ = hip_.hipGetDevice(&before_) == hipSuccess && before_ != device &&
                hip_.hipSetDevice(device) == hipSuccess;
    relaxed_ = hip_.hipThreadExchangeStreamCaptureMode(&mode_) == hipSuccess;
  }
  ~Scope() {
    if (relaxed_) static_cast<void>(hip_.hipThreadExchangeStreamCaptureMode(&mode_));
    if (switched_) static_cast<void>(hip_.hipSetDevice(before_));
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  const HipLibrary& hip_;
  hipStreamCaptureMode mode_ = hipStreamCaptureModeRelaxed;
  int before_ = 0;
  bool switched_ = false;
  bool relaxed_ = false;
};

class HipDevice final : public DriverDevice {
 public:
  HipDevice(const HipLibrary& hip, int ordinal)
      : hip_(hip), ordinal_(ordinal), access_{read_write(ordinal)} {}

  Result<MemoryInfo> memory_info() override {
    MemoryInfo info;
    DARN_TRY(DARN_HIP(hipMemGetInfo, &info.free, &info.total));
    return info;
  }

  std::string name() override {
    return read_text(
        [&](char* text, int size) { return DARN_HIP(hipDeviceGetName, text, size, ordinal_).ok(); });
  }
  std::string pci_address() override {
    return read_text(
        [&](char* text, int size) { return DARN_HIP(hipDeviceGetPCIBusId, text, size, ordinal_).ok(); });
  }

  Quirks quirks() const override { return {.queries_touch_streams = true, .waits_break_all_captures = true}; }

  const char* doubt_about_pages() const override {
    return "ROCm's virtual memory calls have lost data in some releases";
  }

  Result<PageFlags> page_support() override {
    const hipMemAllocationProp properties = page_properties({});
    std::size_t granularity = 0;
    DARN_TRY(DARN_HIP(hipMemGetAllocationGranularity, &granularity, &properties,
                      hipMemAllocationGranularityMinimum));
    DARN_TRY(check_granularity(granularity));
    return PageFlags{.exportable = true};
  }

  const char* why_no_host_pages() const override { return "darn has no host pages for HIP"; }

  // The alignment is only a hint to some releases.
  Result<Address> reserve_addresses(std::size_t size) override {
    void* base = nullptr;
    DARN_TRY(DARN_HIP(hipMemAddressReserve, &base, size + kGranule, kGranule, nullptr, 0));
    const Guard lock(mutex_);
    return reservations_.emplace(round_up(to_address(base), kGranule), base).first->first;
  }

  Status release_addresses(Range range) override {
    const Guard lock(mutex_);
    DARN_TRY(DARN_HIP(hipMemAddressFree, reservations_.at(range.begin), range.size() + kGranule));
    reservations_.erase(range.begin);
    return {};
  }

  Result<PageHandle> create_page(std::size_t size, PageFlags flags) override {
    const hipMemAllocationProp properties = page_properties(flags);
    hipMemGenericAllocationHandle_t handle = nullptr;
    DARN_TRY(DARN_HIP(hipMemCreate, &handle, size, &properties, 0));
    return PageHandle{to_address(handle)};
  }

  Status release_page(PageHandle page) override { return DARN_HIP(hipMemRelease, native(page)); }
  Status map(Range range, PageHandle page) override {
    return DARN_HIP(hipMemMap, to_pointer(range.begin), range.size(), 0, native(page), 0);
  }
  Status grant_access(Range range) override {
    const Guard lock(mutex_);
    return DARN_HIP(hipMemSetAccess, to_pointer(range.begin), range.size(), access_.data(), access_.size());
  }
  Status unmap(Range range) override { return DARN_HIP(hipMemUnmap, to_pointer(range.begin), range.size()); }

  Result<Address> allocate_segment(std::size_t size) override {
    void* segment = nullptr;
    DARN_TRY(DARN_HIP(hipMalloc, &segment, size));
    return to_address(segment);
  }
  Status free_segment(Range segment) override { return DARN_HIP(hipFree, to_pointer(segment.begin)); }

  Status pin(Range range) override {
    const Status status = DARN_HIP(hipHostRegister, to_pointer(range.begin), range.size(),
                                   hipHostRegisterPortable | hipHostRegisterMapped);
    return status.ok() ? Status() : Status(DARN_OUT_OF_MEMORY, status.message());
  }
  Status unpin(Range range) override { return DARN_HIP(hipHostUnregister, to_pointer(range.begin)); }

  Status enable_peer(DriverDevice& accessor) override {
    const int peer = static_cast<HipDevice&>(accessor).ordinal_;
    int possible = 0;
    DARN_TRY(DARN_HIP(hipDeviceCanAccessPeer, &possible, peer, ordinal_));
    if (possible == 0) return no_peer_access(peer, ordinal_);
    const Scope scope(hip_, peer);
    const hipError_t result = hip_.hipDeviceEnablePeerAccess(ordinal_, 0);
    if (Status status = hip_.check(result, "hipDeviceEnablePeerAccess");
        result != hipErrorPeerAccessAlreadyEnabled) {
      DARN_TRY(std::move(status));
    }
    const Guard lock(mutex_);
    if (std::ranges::none_of(access_, [&](const auto& known) { return known.location.id == peer; })) {
      access_.push_back(read_write(peer));
    }
    return {};
  }

  Status copy(Address to, Address from, std::size_t size, StreamHandle stream) override {
    return DARN_HIP(hipMemcpyAsync, to_pointer(to), to_pointer(from), size, hipMemcpyDefault, native(stream));
  }
  Status wait(StreamHandle stream) override { return DARN_HIP(hipStreamSynchronize, native(stream)); }

  Status fill(Range range, std::uint32_t word, StreamHandle stream) override {
    if (range.empty()) return {};
    return DARN_HIP(hipMemsetD32Async, to_pointer(range.begin), std::bit_cast<int>(word),
                    range.size() / sizeof word, native(stream));
  }

  Result<SharedPage> export_page(PageHandle page, std::size_t size) override {
    int file = -1;
    DARN_TRY(
        DARN_HIP(hipMemExportToShareableHandle, &file, native(page), hipMemHandleTypePosixFileDescriptor, 0));
    return SharedPage{.file = Descriptor(file), .size = size};
  }

  // Before 7.1 the runtime takes a pointer to the descriptor, and since then its value.
  Result<PageHandle> import_page(SharedPage page) override {
    int file = page.file.get();
    void* shared = HIP_VERSION < 70'100'000 ? &file : to_pointer(static_cast<Address>(file));
    hipMemGenericAllocationHandle_t handle = nullptr;
    DARN_TRY(DARN_HIP(hipMemImportFromShareableHandle, &handle, shared, hipMemHandleTypePosixFileDescriptor));
    return PageHandle{to_address(handle)};
  }

  Result<SegmentHandle> export_segment(Address segment) override {
    hipIpcMemHandle_t handle{};
    DARN_TRY(DARN_HIP(hipIpcGetMemHandle, &handle, to_pointer(segment)));
    return std::bit_cast<SegmentHandle>(handle);
  }

  Result<Address> import_segment(const SegmentHandle& handle) override {
    void* segment = nullptr;
    DARN_TRY(DARN_HIP(hipIpcOpenMemHandle, &segment, std::bit_cast<hipIpcMemHandle_t>(handle),
                      hipIpcMemLazyEnablePeerAccess));
    return to_address(segment);
  }
  Status close_segment(Address segment) override {
    return DARN_HIP(hipIpcCloseMemHandle, to_pointer(segment));
  }

  Result<StreamHandle> create_stream() override {
    hipStream_t stream = nullptr;
    DARN_TRY(DARN_HIP(hipStreamCreateWithFlags, &stream, hipStreamNonBlocking));
    return StreamHandle{to_address(stream)};
  }
  Status destroy_stream(StreamHandle stream) override { return DARN_HIP(hipStreamDestroy, native(stream)); }

  // Before 7.1 streams have no ids, and the handle must serve; the manual states what that asks of programs.
  Result<StreamInfo> inspect(StreamHandle stream) override {
    if (stream == StreamHandle::kDefault || stream == kLegacyStream) return StreamInfo{};
    const bool per_thread = native(stream) == hipStreamPerThread;
    hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
    unsigned long long capture = 0;
    DARN_TRY(
        DARN_HIP(hipStreamGetCaptureInfo_v2, native(stream), &status, &capture, nullptr, nullptr, nullptr));
    if (status == hipStreamCaptureStatusActive)  // as in is_capturing()
      return StreamInfo{.capture = capture + 1, .per_thread = per_thread};
    if (per_thread) return StreamInfo{.id = id_of_this_threads_stream(), .per_thread = true};
    auto id = static_cast<unsigned long long>(stream);
    if (hip_.get_stream_id != nullptr) DARN_TRY(DARN_HIP(get_stream_id, native(stream), &id));
    return StreamInfo{.id = 2 * id + 2};
  }

  bool is_capturing(StreamHandle stream) override {
    const Scope scope(hip_, ordinal_);
    hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
    const hipError_t result = hip_.hipStreamIsCapturing(native(stream), &status);
    // Some releases leave a failed capture's stream invalidated for ever.
    if (hip_.check(result, "hipStreamIsCapturing").ok()) return status == hipStreamCaptureStatusActive;
    return result == hipErrorStreamCaptureImplicit;
  }

  // The witness waits for the capturing stream, which joins it to the capture. A capture can end only after
  // all of its streams have rejoined, so the capturing stream then waits for the witness.
  Status join_capture(StreamHandle witness, StreamHandle capturing) override {
    DARN_LET(event, create_event());
    const auto order = [&](StreamHandle first, StreamHandle second) -> Status {
      DARN_TRY(record_event(event, first));
      return DARN_HIP(hipStreamWaitEvent, native(second), native(event), 0);
    };
    Status status = order(capturing, witness);
    if (status.ok()) status = order(witness, capturing);
    destroy_event(event).ignore();
    return status;
  }

  Result<CaptureFrontier> capture_frontier(StreamHandle stream) override {
    hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
    unsigned long long capture = 0;
    const hipGraphNode_t* nodes = nullptr;
    std::size_t count = 0;
    DARN_TRY(
        DARN_HIP(hipStreamGetCaptureInfo_v2, native(stream), &status, &capture, nullptr, &nodes, &count));
    if (status != hipStreamCaptureStatusActive) return CaptureFrontier{};
    return CaptureFrontier{capture + 1, to_nodes(nodes, count), to_nodes(nodes, count)};
  }

  Result<std::vector<GraphNode>> dependencies(GraphNode of) override {
    std::size_t count = 0;
    DARN_TRY(DARN_HIP(hipGraphNodeGetDependencies, to_native<hipGraphNode_t>(of), nullptr, &count));
    std::vector<hipGraphNode_t> nodes(count);
    if (count > 0)
      DARN_TRY(DARN_HIP(hipGraphNodeGetDependencies, to_native<hipGraphNode_t>(of), nodes.data(), &count));
    return to_nodes(nodes.data(), count);
  }

  Result<Event> create_event() override {
    hipEvent_t event = nullptr;
    DARN_TRY(DARN_HIP(hipEventCreateWithFlags, &event, hipEventDisableTiming));
    return Event{to_address(event)};
  }
  Status destroy_event(Event event) override { return DARN_HIP(hipEventDestroy, native(event)); }
  Status record_event(Event event, StreamHandle stream) override {
    return DARN_HIP(hipEventRecord, native(event), native(stream));
  }

  Result<bool> finished(Event event) override {
    const Scope scope(hip_, ordinal_);
    const hipError_t result = hip_.hipEventQuery(native(event));
    // Since HIP 7.0, hipErrorNotReady does not set the thread's last error. So this skips check(), which
    // would clear an error that the program has yet to read.
    if (HIP_VERSION_MAJOR >= 7 && result == hipErrorNotReady) return false;
    if (Status status = hip_.check(result, "hipEventQuery"); result != hipErrorNotReady)
      DARN_TRY(std::move(status));
    return result == hipSuccess;
  }

  bool has_fence() const override { return false; }
  Status record_fence(Event /*event*/) override {
    return {DARN_UNAVAILABLE, "HIP has no event for a whole device"};
  }
  Status synchronize() override { return DARN_HIP(hipDeviceSynchronize); }

 private:
  hipMemAllocationProp page_properties(PageFlags flags) const {
    hipMemAllocationProp properties{};
    properties.type = hipMemAllocationTypePinned;
    properties.location = read_write(ordinal_).location;
    if (flags.exportable) properties.requestedHandleType = hipMemHandleTypePosixFileDescriptor;
    return properties;
  }

  const HipLibrary& hip_;
  const int ordinal_;
  Mutex mutex_{Rank::kLeaf};
  std::vector<hipMemAccessDesc> access_ DARN_GUARDED_BY(mutex_);
  std::map<Address, void*> reservations_ DARN_GUARDED_BY(mutex_);  // by their aligned part
};

// HIP has no per-device context whose creation darn could avoid, so has_context() is always true.
class HipDriver final : public Driver {
 public:
  HipDriver(const HipLibrary& hip, int count) : hip_(hip), count_(count) {}

  const char* name() const override { return "hip"; }
  int device_count() const override { return count_; }
  bool has_context(int /*ordinal*/) override { return true; }

  std::optional<int> current_device() override {
    int device = 0;
    return hip_.check(hip_.hipGetDevice(&device), "hipGetDevice").ok() ? std::optional(device) : std::nullopt;
  }

  Result<std::unique_ptr<DriverDevice>> open(int ordinal) override {
    return std::unique_ptr<DriverDevice>(std::make_unique<HipDevice>(hip_, ordinal));
  }

 private:
  HipLibrary hip_;
  int count_;
};

}  // namespace

Result<std::unique_ptr<Driver>> load_hip_driver() {
  DARN_LET(hip, HipLibrary::load());
  int count = 0;
  if (!hip.check(hip.hipGetDeviceCount(&count), "hipGetDeviceCount").ok() || count == 0) {
    return Status(DARN_UNAVAILABLE, "the HIP runtime reports no device");
  }
  return std::unique_ptr<Driver>(std::make_unique<HipDriver>(hip, count));
}

}  // namespace darn::core
