#include "driver/cuda/cuda_driver.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "base/text.hpp"
#include "driver/cuda/cuda_library.hpp"
#include "driver/cuda/word_search.hpp"
#include "driver/vendor.hpp"

namespace darn::core {
namespace {

CUstream native(StreamHandle stream) { return to_native<CUstream>(stream); }
CUevent native(Event event) { return to_native<CUevent>(event); }

CUmemAccessDesc read_write(CUdevice device) {
  CUmemAccessDesc access{};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = device;
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return access;
}

// A programmatic edge lets the next kernel start while the earlier one still runs.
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

// Makes a context current, and lets the thread make calls that another thread's capture would otherwise
// forbid. A failure here shows in the call that follows.
class Scope {
 public:
  Scope(const CudaLibrary& cuda, CUcontext context) : cuda_(cuda) {
    CUcontext current = nullptr;
    cuda_.cuCtxGetCurrent(&current);
    pushed_ = current != context && cuda_.cuCtxPushCurrent(context) == CUDA_SUCCESS;
    relaxed_ = cuda_.cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS;
  }
  ~Scope() {
    if (relaxed_) cuda_.cuThreadExchangeStreamCaptureMode(&mode_);
    CUcontext popped = nullptr;
    if (pushed_) cuda_.cuCtxPopCurrent(&popped);
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  const CudaLibrary& cuda_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool pushed_ = false;
  bool relaxed_ = false;
};

// One GPU, through its primary context: the one that the CUDA runtime, and so every framework, uses.
class CudaDevice final : public Device {
 public:
  CudaDevice(const CudaLibrary& cuda, CUdevice device, PrimaryContext context)
      : cuda_(cuda), device_(device), retained_(std::move(context)), access_{read_write(device)} {}

  ~CudaDevice() override {
    const Scope scope(cuda_, context_);
    search_.unload();
  }

  Result<MemoryInfo> memory_info() override {
    const Scope scope(cuda_, context_);
    MemoryInfo info;
    DARN_TRY(DARN_CUDA(cuMemGetInfo, &info.free, &info.total));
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

  Result<Address> reserve_addresses(std::size_t size) override {
    const Scope scope(cuda_, context_);
    CUdeviceptr address = 0;
    DARN_TRY(DARN_CUDA(cuMemAddressReserve, &address, size, kGranule, 0, 0));
    return Address{address};
  }

  Status release_addresses(Range range) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuMemAddressFree, range.begin, range.size());
  }

  Result<PageHandle> create_page(std::size_t size, PageFlags flags) override {
    const Scope scope(cuda_, context_);
    const CUmemAllocationProp properties = page_properties(flags);
    CUmemGenericAllocationHandle handle = 0;
    DARN_TRY(DARN_CUDA(cuMemCreate, &handle, size, &properties, 0));
    return PageHandle{handle};
  }

  Status release_page(PageHandle page) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuMemRelease, static_cast<CUmemGenericAllocationHandle>(page));
  }

  Status map(Range range, PageHandle page) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuMemMap, range.begin, range.size(), 0, static_cast<CUmemGenericAllocationHandle>(page),
                     0);
  }

  Status grant_access(Range range) override {
    const Scope scope(cuda_, context_);
    const std::lock_guard lock(mutex_);
    return DARN_CUDA(cuMemSetAccess, range.begin, range.size(), access_.data(), access_.size());
  }

  Status unmap(Range range) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuMemUnmap, range.begin, range.size());
  }

  Result<Address> allocate_segment(std::size_t size) override {
    const Scope scope(cuda_, context_);
    CUdeviceptr address = 0;
    DARN_TRY(DARN_CUDA(cuMemAlloc, &address, size));
    return Address{address};
  }

  Status free_segment(Range segment) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuMemFree, segment.begin);
  }

  // The driver has several codes for pages that the system would not lock.
  Status pin(Range range) override {
    const Scope scope(cuda_, context_);
    const CUresult result = cuda_.cuMemHostRegister(
        to_pointer(range.begin), range.size(), CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    Status status = cuda_.check(result, "cuMemHostRegister");
    if (result != CUDA_ERROR_INVALID_VALUE && result != CUDA_ERROR_OPERATING_SYSTEM) return status;
    return {DARN_OUT_OF_MEMORY, status.message()};
  }

  Status unpin(Range range) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuMemHostUnregister, to_pointer(range.begin));
  }

  Status admit_peer(Device& accessor) override {
    const auto& peer = static_cast<CudaDevice&>(accessor);
    int possible = 0;
    DARN_TRY(DARN_CUDA(cuDeviceCanAccessPeer, &possible, peer.device_, device_));
    if (possible == 0) return no_peer_access(peer.device_, device_);
    const Scope scope(cuda_, peer.context_);
    const CUresult result = cuda_.cuCtxEnablePeerAccess(context_, 0);
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
      DARN_TRY(cuda_.check(result, "cuCtxEnablePeerAccess"));
    const std::lock_guard lock(mutex_);
    if (std::ranges::none_of(access_, [&](const auto& known) { return known.location.id == peer.device_; })) {
      access_.push_back(read_write(peer.device_));
    }
    return {};
  }

  // Without peer access, the plain copy refuses mapped memory of two devices.
  Status copy(Address to, Address from, std::size_t size, StreamHandle stream) override {
    const Scope scope(cuda_, context_);
    const std::optional<CUdevice> target = device_holding(to);
    const std::optional<CUdevice> source = device_holding(from);
    if (!target || !source || target == source)
      return DARN_CUDA(cuMemcpyAsync, to, from, size, native(stream));
    DARN_LET(target_context, context_of(*target));
    DARN_LET(source_context, context_of(*source));
    return DARN_CUDA(cuMemcpyPeerAsync, to, target_context, from, source_context, size, native(stream));
  }

  Status wait(StreamHandle stream) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuStreamSynchronize, native(stream));
  }

  Status fill(Range range, std::uint32_t word, StreamHandle stream) override {
    if (range.empty()) return {};
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuMemsetD32Async, range.begin, word, range.size() / sizeof word, native(stream));
  }

  Result<Address> find_other_word(Range range, std::uint32_t word, StreamHandle stream) override {
    const Scope scope(cuda_, context_);
    return search_.run(range, word, native(stream));
  }

  Result<SharedPage> export_page(PageHandle page, std::size_t size) override {
    const Scope scope(cuda_, context_);
    int file = -1;
    DARN_TRY(DARN_CUDA(cuMemExportToShareableHandle, &file, static_cast<CUmemGenericAllocationHandle>(page),
                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    return SharedPage{.file = Descriptor(file), .size = size};
  }

  Result<PageHandle> import_page(SharedPage page) override {
    const Scope scope(cuda_, context_);
    CUmemGenericAllocationHandle handle = 0;
    DARN_TRY(DARN_CUDA(cuMemImportFromShareableHandle, &handle,
                       to_pointer(static_cast<Address>(page.file.get())),
                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    return PageHandle{handle};
  }

  Result<SegmentHandle> export_segment(Address segment) override {
    const Scope scope(cuda_, context_);
    CUipcMemHandle handle{};
    DARN_TRY(DARN_CUDA(cuIpcGetMemHandle, &handle, segment));
    return std::bit_cast<SegmentHandle>(handle);
  }

  Result<Address> import_segment(const SegmentHandle& handle) override {
    const Scope scope(cuda_, context_);
    CUdeviceptr address = 0;
    DARN_TRY(DARN_CUDA(cuIpcOpenMemHandle, &address, std::bit_cast<CUipcMemHandle>(handle),
                       CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    return Address{address};
  }

  Status close_segment(Address segment) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuIpcCloseMemHandle, segment);
  }

  Result<StreamHandle> create_stream() override {
    const Scope scope(cuda_, context_);
    CUstream stream = nullptr;
    DARN_TRY(DARN_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    return StreamHandle{to_address(stream)};
  }

  Status destroy_stream(StreamHandle stream) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuStreamDestroy, native(stream));
  }

  Result<StreamInfo> inspect(StreamHandle handle) override {
    CUstream stream = native(handle);
    if (stream == nullptr || stream == CU_STREAM_LEGACY) return StreamInfo{};
    const Scope scope(cuda_, context_);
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

  bool is_capturing(StreamHandle stream) override {
    const Scope scope(cuda_, context_);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = cuda_.cuStreamIsCapturing(native(stream), &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
    return result == CUDA_SUCCESS && status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  Result<CaptureFrontier> capture_frontier(StreamHandle stream) override {
    if (cuda_.get_capture_edges == nullptr || cuda_.get_node_edges == nullptr) {
      return Status(DARN_UNAVAILABLE, "the driver is too old to list a capture's edges");
    }
    const Scope scope(cuda_, context_);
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
    const Scope scope(cuda_, context_);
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
    const Scope scope(cuda_, context_);
    CUevent event = nullptr;
    DARN_TRY(DARN_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
    return Event{to_address(event)};
  }

  Status destroy_event(Event event) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuEventDestroy, native(event));
  }

  Status record(Event event, StreamHandle stream) override {
    const Scope scope(cuda_, context_);
    return DARN_CUDA(cuEventRecord, native(event), native(stream));
  }

  Result<bool> finished(Event event) override {
    const Scope scope(cuda_, context_);
    const CUresult result = cuda_.cuEventQuery(native(event));
    if (result == CUDA_ERROR_NOT_READY) return false;
    DARN_TRY(cuda_.check(result, "cuEventQuery"));
    return true;
  }

  bool has_fence() const override { return cuda_.record_context_event != nullptr; }

  Status record_fence(Event event) override {
    const Scope scope(cuda_, context_);
    return cuda_.check(cuda_.record_context_event(context_, native(event)), "cuCtxRecordEvent");
  }

  Status synchronize() override {
    const Scope scope(cuda_, context_);
    return cuda_.check(cuda_.cuCtxSynchronize(), "cuCtxSynchronize");
  }

 private:
  bool has(CUdevice_attribute attribute) const {
    int value = 0;
    return cuda_.cuDeviceGetAttribute(&value, attribute, device_) == CUDA_SUCCESS && value != 0;
  }

  // Kept, since releasing the last reference would reset the context under the copy.
  Result<CUcontext> context_of(CUdevice device) {
    DARN_LET(context, retain_context(cuda_, device));
    const std::lock_guard lock(mutex_);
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
  CUdevice device_;
  PrimaryContext retained_;
  CUcontext context_ = retained_.get();
  std::mutex mutex_;
  std::vector<CUmemAccessDesc> access_;
  std::map<CUdevice, PrimaryContext> copy_contexts_;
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

  Result<std::unique_ptr<Device>> open(int ordinal) override {
    CUdevice device = 0;
    DARN_TRY(DARN_CUDA(cuDeviceGet, &device, ordinal));
    DARN_LET(context, retain_context(cuda_, device));
    return std::unique_ptr<Device>(std::make_unique<CudaDevice>(cuda_, device, context));
  }

 private:
  CudaLibrary cuda_;
  int count_;
};

}  // namespace

Result<std::unique_ptr<Driver>> load_cuda_driver() {
  DARN_LET(cuda, CudaLibrary::load());
  DARN_TRY(cuda.check(cuda.cuInit(0), "cuInit"));
  int count = 0;
  DARN_TRY(cuda.check(cuda.cuDeviceGetCount(&count), "cuDeviceGetCount"));
  if (count == 0) return Status(DARN_UNAVAILABLE, "the NVIDIA driver reports no device");
  return std::unique_ptr<Driver>(std::make_unique<CudaDriver>(cuda, count));
}

}  // namespace darn::core
