#include "driver/cuda/cuda_driver.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "base/lock.hpp"
#include "base/machine.hpp"
#include "base/text.hpp"
#include "driver/cuda/contexts.hpp"
#include "driver/cuda/cuda_library.hpp"
#include "driver/cuda/nvml.hpp"
#include "driver/cuda/word_search.hpp"
#include "driver/vendor.hpp"

namespace darn::core {
namespace {

// Values of CUdevice_attribute and CUmemLocationType that early CUDA 12 headers lack. Drivers learnt the
// first with host pages, in CUDA 12.2, and the second only later.
constexpr int kNearestNode = 134;
constexpr int kHasHostPages = 141;
constexpr int kHostNode = 3;

CUstream native(StreamHandle stream) { return to_native<CUstream>(stream); }
CUevent native(Event event) { return to_native<CUevent>(event); }

CUmemAccessDesc read_write(CUdevice device) {
  CUmemAccessDesc access{};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = device;
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return access;
}

// The nodes that must have finished before their dependent starts. Nodes behind a programmatic edge are left
// out, because such an edge lets the next kernel start while the earlier one still runs.
std::vector<GraphNode> finished_nodes(const CUgraphNode* nodes, const CUgraphEdgeData* edges,
                                      std::size_t count) {
  std::vector<GraphNode> finished;
  for (std::size_t i = 0; i < count; ++i) {
    const bool is_full = edges == nullptr || (edges[i].from_port == 0 && edges[i].type == 0);
    if (is_full) finished.push_back(GraphNode{to_address(nodes[i])});
  }
  return finished;
}

using PrimaryContext = std::shared_ptr<CUctx_st>;

Result<PrimaryContext> retain_context(const CudaLibrary& cuda, CUdevice device) {
  CUcontext context = nullptr;
  DARN_TRY(cuda.check(cuda.cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain"));
  return PrimaryContext(context, [&cuda, device](CUcontext) { cuda.cuDevicePrimaryCtxRelease(device); });
}

// One GPU, through its primary context: the one that the CUDA runtime, and so every framework, uses.
class CudaDevice final : public DriverDevice {
 public:
  // `tap` is null unless darn listens to it.
  CudaDevice(const CudaLibrary& cuda, const TapLink* tap, CUdevice device, PrimaryContext context)
      : cuda_(cuda), tap_(tap), device_(device), retained_(std::move(context)), access_{read_write(device)} {}

  ~CudaDevice() override {
    const ContextScope scope(cuda_, context_);
    search_.unload();
  }

  Result<MemoryInfo> memory_info() override {
    const ContextScope scope(cuda_, context_);
    MemoryInfo info;
    DARN_TRY(DARN_CUDA(cuMemGetInfo, &info.free, &info.total));
    // An integrated GPU shares the host's memory. The driver counts the page cache as used there, although
    // the kernel drops it to serve an allocation.
    if (is_integrated_) info.free = std::clamp(host_memory().available, info.free, info.total);
    return info;
  }

  std::string name() override {
    return read_text(
        [&](char* text, int size) { return DARN_CUDA(cuDeviceGetName, text, size, device_).ok(); });
  }
  std::string pci_address() override {
    return read_text(
        [&](char* text, int size) { return DARN_CUDA(cuDeviceGetPCIBusId, text, size, device_).ok(); });
  }
  std::vector<ProcessMemory> processes() override { return Nvml::get().processes(pci_address()); }

  Quirks quirks() const override { return {.segments_are_hooked = cuda_.hooked_malloc != nullptr}; }

  Result<PageFlags> page_support() override {
    if (!has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) {
      return Status(DARN_UNAVAILABLE, "the device does not support virtual memory management");
    }
    const CUmemAllocationProp properties = page_properties({});
    std::size_t granularity = 0;
    DARN_TRY(DARN_CUDA(cuMemGetAllocationGranularity, &granularity, &properties,
                       CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    DARN_TRY(check_granularity(granularity));
    return PageFlags{.exportable = has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED),
                     .rdma = has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)};
  }

  const char* why_no_host_pages() const override {
    if (is_integrated_) return "this GPU's memory is the host's already";
    return has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) && attribute(kHasHostPages) != 0 &&
                   attribute(kNearestNode).has_value()
               ? nullptr
               : "this NVIDIA driver cannot map host memory at device addresses";
  }

  Result<Address> reserve_addresses(std::size_t size) override {
    const ContextScope scope(cuda_, context_);
    CUdeviceptr address = 0;
    DARN_TRY(DARN_CUDA(cuMemAddressReserve, &address, size, kGranule, 0, 0));
    const Guard lock(reservations_mutex_);
    reservations_[address + size] = address;
    return Address{address};
  }

  Status release_addresses(Range range) override {
    const ContextScope scope(cuda_, context_);
    Lock lock(reservations_mutex_);
    reservations_.erase(range.end);
    lock.unlock();
    return DARN_CUDA(cuMemAddressFree, range.begin, range.size());
  }

  bool may_have_reserved(Address address) override {
    const Guard lock(reservations_mutex_);
    const auto found = reservations_.upper_bound(address);
    return found != reservations_.end() && found->second <= address;
  }

  Result<PageHandle> create_page(std::size_t size, PageFlags flags) override {
    const ContextScope scope(cuda_, context_);
    return flags.on_host ? create_host_page(size) : create(size, page_properties(flags));
  }

  Status release_page(PageHandle page) override {
    const ContextScope scope(cuda_, context_);
    return DARN_CUDA(cuMemRelease, static_cast<CUmemGenericAllocationHandle>(page));
  }

  Status map(Range range, PageHandle page) override {
    const ContextScope scope(cuda_, context_);
    return DARN_CUDA_GROW(cuMemMap, range.begin, range.size(), 0,
                          static_cast<CUmemGenericAllocationHandle>(page), 0);
  }

  Status grant_access(Range range) override {
    const ContextScope scope(cuda_, context_);
    const Guard lock(mutex_);
    for (std::uint64_t peers = tap_ == nullptr ? 0 : tap_->peers_of(device_); peers != 0; peers &= peers - 1)
      admit(std::countr_zero(peers));
    return DARN_CUDA_GROW(cuMemSetAccess, range.begin, range.size(), access_.data(), access_.size());
  }

  Status unmap(Range range) override {
    const ContextScope scope(cuda_, context_);
    return DARN_CUDA(cuMemUnmap, range.begin, range.size());
  }

  Result<Address> allocate_segment(std::size_t size) override {
    const ContextScope scope(cuda_, context_);
    if (void* segment = nullptr; cuda_.hooked_malloc != nullptr) {
      DARN_TRY(CudaLibrary::check_hooked(cuda_.hooked_malloc(&segment, size), "cudaMalloc"));
      return to_address(segment);
    }
    CUdeviceptr address = 0;
    DARN_TRY(DARN_CUDA_GROW(cuMemAlloc, &address, size));
    return Address{address};
  }

  Status free_segment(Range segment) override {
    const ContextScope scope(cuda_, context_);
    if (cuda_.hooked_malloc != nullptr)
      return CudaLibrary::check_hooked(cuda_.hooked_free(to_pointer(segment.begin)), "cudaFree");
    return DARN_CUDA(cuMemFree, segment.begin);
  }

  // The driver has several codes for pages that the system would not lock.
  Status pin(Range range) override {
    const ContextScope scope(cuda_, context_);
    const CUresult result = cuda_.cuMemHostRegister(
        to_pointer(range.begin), range.size(), CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    Status status = cuda_.check(result, "cuMemHostRegister");
    if (result != CUDA_ERROR_INVALID_VALUE && result != CUDA_ERROR_OPERATING_SYSTEM) return status;
    return {DARN_OUT_OF_MEMORY, status.message()};
  }

  Status unpin(Range range) override {
    const ContextScope scope(cuda_, context_);
    return DARN_CUDA(cuMemHostUnregister, to_pointer(range.begin));
  }

  Status enable_peer(DriverDevice& accessor) override {
    const auto& peer = static_cast<CudaDevice&>(accessor);
    int possible = 0;
    DARN_TRY(DARN_CUDA(cuDeviceCanAccessPeer, &possible, peer.device_, device_));
    if (possible == 0) return no_peer_access(peer.device_, device_);
    const ContextScope scope(cuda_, peer.context_);
    const CUresult result = cuda_.cuCtxEnablePeerAccess(context_, 0);
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
      DARN_TRY(cuda_.check(result, "cuCtxEnablePeerAccess"));
    const Guard lock(mutex_);
    admit(peer.device_);
    return {};
  }

  // Without peer access, the plain copy refuses mapped memory of two devices.
  Status copy(Address to, Address from, std::size_t size, StreamHandle stream) override {
    DARN_LET(context, others_.notice(native(stream)));
    const ContextScope scope(cuda_, context);
    const std::optional<CUdevice> target = device_holding(to);
    const std::optional<CUdevice> source = device_holding(from);
    if (!target || !source || target == source)
      return DARN_CUDA(cuMemcpyAsync, to, from, size, native(stream));
    DARN_LET(target_context, context_of(*target));
    DARN_LET(source_context, context_of(*source));
    return DARN_CUDA(cuMemcpyPeerAsync, to, target_context, from, source_context, size, native(stream));
  }

  Status wait(StreamHandle stream) override {
    DARN_LET(context, others_.notice(native(stream)));
    const ContextScope scope(cuda_, context);
    return DARN_CUDA(cuStreamSynchronize, native(stream));
  }

  Status fill(Range range, std::uint32_t word, StreamHandle stream) override {
    if (range.empty()) return {};
    DARN_LET(context, others_.notice(native(stream)));
    const ContextScope scope(cuda_, context);
    return DARN_CUDA(cuMemsetD32Async, range.begin, word, range.size() / sizeof word, native(stream));
  }

  Result<Address> find_other_word(Range range, std::uint32_t word, StreamHandle stream) override {
    const ContextScope scope(cuda_, context_);
    return search_.run(range, word, native(stream));
  }

  Result<SharedPage> export_page(PageHandle page, std::size_t size) override {
    const ContextScope scope(cuda_, context_);
    int file = -1;
    DARN_TRY(DARN_CUDA(cuMemExportToShareableHandle, &file, static_cast<CUmemGenericAllocationHandle>(page),
                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    return SharedPage{.file = Descriptor(file), .size = size};
  }

  Result<PageHandle> import_page(SharedPage page) override {
    const ContextScope scope(cuda_, context_);
    CUmemGenericAllocationHandle handle = 0;
    DARN_TRY(DARN_CUDA(cuMemImportFromShareableHandle, &handle,
                       to_pointer(static_cast<Address>(page.file.get())),
                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    return PageHandle{handle};
  }

  Result<SegmentHandle> export_segment(Address segment) override {
    const ContextScope scope(cuda_, context_);
    CUipcMemHandle handle{};
    DARN_TRY(DARN_CUDA(cuIpcGetMemHandle, &handle, segment));
    return std::bit_cast<SegmentHandle>(handle);
  }

  Result<Address> import_segment(const SegmentHandle& handle) override {
    const ContextScope scope(cuda_, context_);
    CUdeviceptr address = 0;
    DARN_TRY(DARN_CUDA(cuIpcOpenMemHandle, &address, std::bit_cast<CUipcMemHandle>(handle),
                       CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    return Address{address};
  }

  Status close_segment(Address segment) override {
    const ContextScope scope(cuda_, context_);
    return DARN_CUDA(cuIpcCloseMemHandle, segment);
  }

  Result<StreamHandle> create_stream() override {
    const ContextScope scope(cuda_, context_);
    CUstream stream = nullptr;
    DARN_TRY(DARN_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    return StreamHandle{to_address(stream)};
  }

  Status destroy_stream(StreamHandle stream) override {
    const ContextScope scope(cuda_, context_);
    return DARN_CUDA(cuStreamDestroy, native(stream));
  }

  Result<StreamInfo> inspect(StreamHandle handle) override {
    CUstream stream = native(handle);
    if (stream == nullptr || stream == CU_STREAM_LEGACY) return StreamInfo{};
    DARN_LET(context, others_.notice(stream));
    const ContextScope scope(cuda_, context);
    StreamInfo info{.per_thread = stream == CU_STREAM_PER_THREAD};
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t capture = 0;
    DARN_TRY(cuda_.check(cuda_.get_capture_info(stream, &status, &capture, nullptr, nullptr, nullptr),
                         "cuStreamGetCaptureInfo"));
    if (status != CU_STREAM_CAPTURE_STATUS_NONE) {
      info.capture = capture + 1;
      return info;  // asking a capturing stream for its id would invalidate the capture
    }
    unsigned long long id = 0;
    DARN_TRY(DARN_CUDA(cuStreamGetId, stream, &id));
    info.id = id + 1;
    return info;
  }

  // Warm requests ask this, so it makes a context current only if the driver needs one.
  bool is_capturing(StreamHandle stream) override {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const bool is_default = stream == StreamHandle::kDefault;
    if (is_default || cuda_.cuStreamIsCapturing(native(stream), &status) != CUDA_SUCCESS) {
      const ContextScope scope(cuda_, context_);
      if (cuda_.cuStreamIsCapturing(native(stream), &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return true;
    }
    return status != CU_STREAM_CAPTURE_STATUS_NONE || (is_default && others_.has_blocking_capture());
  }

  // `witness` joins the capture by waiting for an event that was recorded in it. Its dependencies are then
  // cleared, because a capture cannot end while a joined stream has nodes that the original stream has not
  // waited for.
  Status join_capture(StreamHandle witness, StreamHandle capturing) override {
    DARN_LET(context, others_.notice(native(capturing)));
    const ContextScope scope(cuda_, context);
    DARN_LET(graph, graph_captured_on(capturing));
    if (graph == nullptr) return {};
    CUevent event = nullptr;
    DARN_TRY(DARN_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
    Status status = [&]() -> Status {
      DARN_TRY(DARN_CUDA(cuEventRecord, event, native(capturing)));
      DARN_TRY(DARN_CUDA(cuStreamWaitEvent, native(witness), event, 0));
      return DARN_CUDA(set_capture_dependencies, native(witness), nullptr, 0,
                       CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    }();
    cuda_.cuEventDestroy(event);
    return status;
  }

  // The driver destroys a user object after every graph that holds it is gone and their launches are over.
  Status tie_to_graph(StreamHandle capturing, const std::shared_ptr<const void>& token) override {
    using Token = std::shared_ptr<const void>;
    DARN_LET(context, others_.notice(native(capturing)));
    const ContextScope scope(cuda_, context);
    DARN_LET(graph, graph_captured_on(capturing));
    if (graph == nullptr) return {};
    auto copy = std::make_unique<Token>(token);
    CUuserObject object = nullptr;
    const CUhostFn drop = [](void* held) { delete static_cast<Token*>(held); };
    DARN_TRY(DARN_CUDA(cuUserObjectCreate, &object, copy.get(), drop, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    std::ignore = copy.release();
    Status status = DARN_CUDA(cuGraphRetainUserObject, graph, object, 1, 0);
    cuda_.cuUserObjectRelease(object, 1);
    return status;
  }

  Result<bool> notice_other_context() override {
    DARN_LET(context, others_.notice(nullptr));
    return context != context_;
  }

  bool sees_capture() const override { return tap_ != nullptr && tap_->sees_capture(device_); }

  bool sees_capture_anywhere() const override { return tap_ != nullptr && tap_->sees_capture(kAnyDevice); }

  // A stream of any other context ends with that context, which the tap does not see.
  bool watch_stream(StreamHandle stream) override {
    return tap_ != nullptr && tap_->watch_stream(native(stream), context_);
  }

  Result<CaptureFrontier> capture_frontier(StreamHandle stream) override {
    if (cuda_.get_capture_edges == nullptr || cuda_.get_node_edges == nullptr) {
      return Status(DARN_UNAVAILABLE, "the driver is too old to list a capture's edges");
    }
    const ContextScope scope(cuda_, context_);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t capture = 0;
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    std::size_t count = 0;
    DARN_TRY(cuda_.check(
        cuda_.get_capture_edges(native(stream), &status, &capture, nullptr, &nodes, &edges, &count),
        "cuStreamGetCaptureInfo"));
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CaptureFrontier{};
    return CaptureFrontier{capture + 1, to_nodes(nodes, count), finished_nodes(nodes, edges, count)};
  }

  Result<std::vector<GraphNode>> dependencies(GraphNode of) override {
    const ContextScope scope(cuda_, context_);
    auto* const node = to_native<CUgraphNode>(of);
    std::size_t count = 0;
    DARN_TRY(cuda_.check(cuda_.get_node_edges(node, nullptr, nullptr, &count), "cuGraphNodeGetDependencies"));
    std::vector<CUgraphNode> nodes(count);
    std::vector<CUgraphEdgeData> edges(count);
    if (count > 0)
      DARN_TRY(cuda_.check(cuda_.get_node_edges(node, nodes.data(), edges.data(), &count),
                           "cuGraphNodeGetDependencies"));
    return finished_nodes(nodes.data(), edges.data(), count);
  }

  Result<Event> create_event() override {
    const ContextScope scope(cuda_, context_);
    CUevent event = nullptr;
    DARN_TRY(DARN_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
    return Event{to_address(event)};
  }

  Status destroy_event(Event event) override {
    const ContextScope scope(cuda_, context_);
    set_fence(event, false);
    return DARN_CUDA(cuEventDestroy, native(event));
  }

  Status record_event(Event event, StreamHandle stream) override {
    const ContextScope scope(cuda_, context_);
    set_fence(event, false);
    return DARN_CUDA(cuEventRecord, native(event), native(stream));
  }

  Result<bool> finished(Event event) override {
    const ContextScope scope(cuda_, context_);
    const CUresult result = cuda_.cuEventQuery(native(event));
    if (result == CUDA_ERROR_NOT_READY) return false;
    DARN_TRY(cuda_.check(result, "cuEventQuery"));
    return is_fence(event) ? others_.fences_finished() : true;
  }

  bool has_fence() const override { return cuda_.record_context_event != nullptr; }

  Status record_fence(Event event) override {
    DARN_TRY(others_.notice(nullptr).take_status());
    DARN_TRY(others_.record_fences());
    set_fence(event, true);
    const ContextScope scope(cuda_, context_);
    return cuda_.check(cuda_.record_context_event(context_, native(event)), "cuCtxRecordEvent");
  }

  Status synchronize() override {
    DARN_TRY(others_.notice(nullptr).take_status());
    DARN_TRY(others_.synchronize());
    const ContextScope scope(cuda_, context_);
    return cuda_.check(cuda_.cuCtxSynchronize(), "cuCtxSynchronize");
  }

 private:
  void admit(CUdevice peer) DARN_REQUIRES(mutex_) {
    if (std::ranges::none_of(access_, [&](const auto& known) { return known.location.id == peer; }))
      access_.push_back(read_write(peer));
  }

  void set_fence(Event event, bool on) {
    const Guard lock(fences_mutex_);
    fences_.erase(event);
    if (on) fences_.insert(event);
  }

  bool is_fence(Event event) {
    const Guard lock(fences_mutex_);
    return fences_.contains(event);
  }

  // Null if the capture has failed, so that it will give no graph.
  Result<CUgraph> graph_captured_on(StreamHandle stream) const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = nullptr;
    DARN_TRY(cuda_.check(cuda_.get_capture_info(native(stream), &status, nullptr, &graph, nullptr, nullptr),
                         "cuStreamGetCaptureInfo"));
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? graph : nullptr;
  }

  // Empty if the driver is too old to know it.
  std::optional<int> attribute(int number) const {
    int value = 0;
    const CUresult result =
        cuda_.cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(number), device_);
    return result == CUDA_SUCCESS ? std::optional(value) : std::nullopt;
  }
  bool has(CUdevice_attribute number) const { return attribute(number).value_or(0) != 0; }

  Result<PageHandle> create(std::size_t size, const CUmemAllocationProp& properties) {
    CUmemGenericAllocationHandle handle = 0;
    DARN_TRY(DARN_CUDA_GROW(cuMemCreate, &handle, size, &properties, 0));
    return PageHandle{handle};
  }

  // Tries the node that is nearest to the GPU, and then the others. The CPU is never given access to such a
  // page: with it, the driver refuses memsets there, and copies block the calling thread.
  Result<PageHandle> create_host_page(std::size_t size) {
    CUmemAllocationProp properties = page_properties({});
    const int nearest = std::max(attribute(kNearestNode).value_or(0), 0);
    properties.location = {static_cast<CUmemLocationType>(kHostNode), nearest};
    Result<PageHandle> page = create(size, properties);
    for (int node = 0; !page.ok() && is_numa_node(node); ++node) {
      if (node == nearest) continue;
      properties.location.id = node;
      if (Result<PageHandle> further = create(size, properties); further.ok()) return further;
    }
    return page;
  }

  // The primary context of `device`, for a peer copy. It stays retained, because releasing the last reference
  // would reset the context while the copy is running.
  Result<CUcontext> context_of(CUdevice device) {
    DARN_LET(context, retain_context(cuda_, device));
    const Guard lock(mutex_);
    return copy_contexts_.try_emplace(device, context).first->second.get();
  }

  std::optional<CUdevice> device_holding(Address address) const {
    unsigned type = 0;
    int ordinal = 0;
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, 2> values{&type, &ordinal};
    const bool known =
        cuda_.cuPointerGetAttributes(2, attributes.data(), values.data(), address) == CUDA_SUCCESS;
    return known && type == CU_MEMORYTYPE_DEVICE ? std::optional(ordinal) : std::nullopt;
  }

  CUmemAllocationProp page_properties(PageFlags flags) const {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device_;
    if (flags.exportable) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.allocFlags.gpuDirectRDMACapable = flags.rdma ? 1 : 0;
    return properties;
  }

  const CudaLibrary& cuda_;
  const TapLink* const tap_;
  CUdevice device_;
  PrimaryContext retained_;
  CUcontext context_ = retained_.get();
  const bool is_integrated_ = has(CU_DEVICE_ATTRIBUTE_INTEGRATED);
  OtherContexts others_{cuda_, device_, context_};
  Mutex reservations_mutex_{Rank::kLeaf};
  std::map<Address, Address> reservations_
      DARN_GUARDED_BY(reservations_mutex_);  // from each end to its start
  Mutex fences_mutex_{Rank::kLeaf};
  std::set<Event> fences_
      DARN_GUARDED_BY(fences_mutex_);  // these are finished only once the other contexts' fences are
  Mutex mutex_{Rank::kLeaf};
  std::vector<CUmemAccessDesc> access_ DARN_GUARDED_BY(mutex_);
  std::map<CUdevice, PrimaryContext> copy_contexts_ DARN_GUARDED_BY(mutex_);
  WordSearch search_{cuda_};
};

class CudaDriver final : public Driver {
 public:
  CudaDriver(const CudaLibrary& cuda, int count) : cuda_(cuda), count_(count) {}

  const char* name() const override { return "cuda"; }
  int device_count() const override { return count_; }

  bool has_context(int ordinal) override {
    CUdevice device = 0;
    unsigned flags = 0;
    int active = 0;
    return cuda_.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS &&
           cuda_.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && active != 0;
  }

  std::optional<int> current_device() override {
    CUdevice device = 0;
    return cuda_.cuCtxGetDevice(&device) == CUDA_SUCCESS ? std::optional(device) : std::nullopt;
  }

  void listen(DriverListener& listener) override {
    tap_ = cuda_.tap;
    if (tap_ != nullptr) tap_->listen(&listener);
  }

  bool is_in_call() const override { return ContextScope::is_open(); }

  Result<std::unique_ptr<DriverDevice>> open(int ordinal) override {
    CUdevice device = 0;
    DARN_TRY(DARN_CUDA(cuDeviceGet, &device, ordinal));
    DARN_LET(context, retain_context(cuda_, device));
    return std::unique_ptr<DriverDevice>(std::make_unique<CudaDevice>(cuda_, tap_, device, context));
  }

 private:
  CudaLibrary cuda_;
  int count_;
  const TapLink* tap_ = nullptr;
};

}  // namespace

Result<std::unique_ptr<Driver>> load_cuda_driver() {
  DARN_LET(cuda, CudaLibrary::load());
  return make_cuda_driver(cuda);
}

Result<std::unique_ptr<Driver>> make_cuda_driver(const CudaLibrary& cuda) {
  DARN_TRY(cuda.check(cuda.cuInit(0), "cuInit"));
  int count = 0;
  DARN_TRY(cuda.check(cuda.cuDeviceGetCount(&count), "cuDeviceGetCount"));
  if (count == 0) return Status(DARN_UNAVAILABLE, "the NVIDIA driver reports no device");
  return std::unique_ptr<Driver>(std::make_unique<CudaDriver>(cuda, count));
}

}  // namespace darn::core
