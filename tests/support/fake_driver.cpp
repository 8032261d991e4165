// The driver's side of a FakeGpu.

#include <algorithm>

#include "support/fake_gpu.hpp"

namespace darn::testing {

#define FAKE_CALL                                   \
  if (gpu_.before_call) gpu_.before_call(__func__); \
  const std::lock_guard lock(gpu_.mutex_);          \
  DARN_TRY(gpu_.enter(__func__))

class FakeDevice final : public DriverDevice {
 public:
  explicit FakeDevice(FakeGpu& gpu) : gpu_(gpu) {}

  Result<MemoryInfo> memory_info() override {
    FAKE_CALL;
    return MemoryInfo{gpu_.options_.capacity - gpu_.in_use_, gpu_.options_.capacity};
  }

  std::string name() override { return "fake"; }
  std::string pci_address() override { return {}; }
  std::vector<ProcessMemory> processes() override { return gpu_.processes; }
  Quirks quirks() const override { return gpu_.options_.quirks; }

  Result<PageFlags> page_support() override {
    FAKE_CALL;
    if (!gpu_.options_.virtual_memory) return Status(DARN_UNAVAILABLE, "the fake device maps no pages");
    return PageFlags{.exportable = true, .rdma = true};
  }

  const char* why_no_host_pages() const override {
    return gpu_.options_.virtual_memory && gpu_.options_.host_capacity ? nullptr
                                                                       : "the fake driver has no host pages";
  }

  Result<Address> reserve_addresses(std::size_t size) override {
    FAKE_CALL;
    if (size == 0 || size % kGranule != 0)
      return misuse("reserved a size that is no multiple of the granularity");
    return gpu_.reservations_.insert(Range::sized(gpu_.take_addresses(size), size)).first->begin;
  }

  Status release_addresses(Range range) override {
    FAKE_CALL;
    if (is_mapped(range)) return misuse("released addresses that are still mapped");
    if (gpu_.reservations_.erase(range) == 0) return misuse("released addresses that were not reserved");
    return {};
  }

  Result<PageHandle> create_page(std::size_t size, PageFlags flags) override {
    FAKE_CALL;
    if (size == 0 || size % kGranule != 0)
      return misuse("created a page that is no multiple of the granularity");
    if (flags.on_host && (why_no_host_pages() != nullptr || flags.exportable || flags.rdma))
      return misuse("created a host page that the driver does not offer");
    DARN_LET(bytes, gpu_.take_memory(size, flags.on_host));
    gpu_.pages_[PageHandle{bytes.begin}] = {.bytes = bytes, .rdma = flags.rdma};
    return PageHandle{bytes.begin};
  }

  Status release_page(PageHandle page) override {
    FAKE_CALL;
    const auto found = gpu_.pages_.find(page);
    if (found == gpu_.pages_.end()) return misuse("released an unknown page");
    if (found->second.mappings > 0) return misuse("released a page that is still mapped");
    const Range bytes = found->second.bytes;
    if (!found->second.imported)
      (bytes.begin >= FakeGpu::kHostBytes ? gpu_.host_in_use_ : gpu_.in_use_) -= bytes.size();
    gpu_.pages_.erase(found);
    return {};
  }

  Status map(Range range, PageHandle page) override {
    FAKE_CALL;
    const auto found = gpu_.pages_.find(page);
    if (found == gpu_.pages_.end() || found->second.bytes.size() != range.size()) {
      return misuse("mapped an unknown page, or part of one");
    }
    if (range.begin % kGranule != 0 || is_mapped(range) ||
        std::ranges::none_of(gpu_.reservations_, [&](Range reserved) { return reserved.contains(range); })) {
      return misuse("mapped at addresses that are misaligned, taken or not reserved");
    }
    ++found->second.mappings;
    gpu_.mappings_[range.begin] = {.addresses = range, .bytes = found->second.bytes, .page = page};
    return {};
  }

  Status grant_access(Range range) override {
    if (gpu_.before_call) gpu_.before_call(__func__);
    Status status = grant(range);
    if (gpu_.before_call) gpu_.before_call("granted");
    return status;
  }

  Status grant(Range range) {
    const std::lock_guard lock(gpu_.mutex_);
    DARN_TRY(gpu_.enter("grant_access"));
    for (Address at = range.begin; at < range.end;) {
      const auto found = gpu_.mappings_.find(at);
      if (found == gpu_.mappings_.end() || !found->second.page)
        return misuse("granted access to no whole mapping");
      if (gpu_.options_.refuses_rdma_access && gpu_.pages_.at(*found->second.page).rdma) {
        return {DARN_DRIVER_ERROR, "access to such a page is refused"};
      }
      found->second.accessible = true;
      found->second.open_to_peer = gpu_.has_peer_;
      at = found->second.addresses.end;
    }
    return {};
  }

  Status unmap(Range range) override {
    FAKE_CALL;
    const auto found = gpu_.mappings_.find(range.begin);
    if (found == gpu_.mappings_.end() || found->second.addresses != range || !found->second.page) {
      return misuse("unmapped something other than one whole mapping of a page");
    }
    if (std::ranges::any_of(gpu_.unfinished_,
                            [&](const auto& work) { return work.addresses.overlaps(range); })) {
      gpu_.complain("memory was unmapped under unfinished work");
    }
    --gpu_.pages_.at(*found->second.page).mappings;
    gpu_.mappings_.erase(found);
    return {};
  }

  Result<Address> allocate_segment(std::size_t size) override {
    FAKE_CALL;
    gpu_.last_segment_request = size;
    size = round_up(size, kAlignment);
    DARN_LET(bytes, gpu_.take_memory(size));
    const Range range = Range::sized(gpu_.take_addresses(size), size);
    gpu_.mappings_[range.begin] = {.addresses = range, .bytes = bytes, .accessible = true};
    return range.begin;
  }

  Status free_segment(Range segment) override {
    FAKE_CALL;
    const auto found = gpu_.mappings_.find(segment.begin);
    if (found == gpu_.mappings_.end() || found->second.addresses != segment || found->second.page) {
      return misuse("freed something other than a segment");
    }
    gpu_.invalidate_captures("freeing a segment");
    gpu_.complete(gpu_.issued_);
    gpu_.in_use_ -= segment.size();
    gpu_.mappings_.erase(found);
    return {};
  }

  Status pin(Range range) override {
    FAKE_CALL;
    if (is_mapped(range)) return misuse("pinned addresses that are pinned already");
    if (range.size() > gpu_.pinnable) return {DARN_OUT_OF_MEMORY, "the fake device pins no more"};
    gpu_.pinnable -= range.size();
    gpu_.mappings_[range.begin] = {.addresses = range, .bytes = range, .accessible = true, .pinned = true};
    return {};
  }

  Status unpin(Range range) override {
    FAKE_CALL;
    const auto found = gpu_.mappings_.find(range.begin);
    if (found == gpu_.mappings_.end() || !found->second.pinned) return misuse("unpinned what is not pinned");
    if (!gpu_.unfinished_.empty()) gpu_.complain("unpinning stalled behind unfinished work");
    gpu_.pinnable += range.size();
    gpu_.mappings_.erase(found);
    return {};
  }

  Status enable_peer(DriverDevice& /*accessor*/) override {
    FAKE_CALL;
    gpu_.has_peer_ = true;
    return {};
  }

  // No byte moves: a copy is work on whichever of its ends this GPU maps.
  Status copy(Address to, Address from, std::size_t size, StreamHandle stream) override {
    if (gpu_.before_call) gpu_.before_call(__func__);
    std::unique_lock lock(gpu_.mutex_);
    DARN_TRY(gpu_.enter(__func__));
    std::vector ends{Range::sized(to, size), Range::sized(from, size)};
    std::erase_if(ends, [&](Range end) { return !is_mapped(end); });
    lock.unlock();
    for (const Range end : ends) gpu_.launch(stream, end);
    return {};
  }

  Status wait(StreamHandle stream) override {
    FAKE_CALL;
    gpu_.complete(gpu_.stream_state(stream).known);
    return {};
  }

  Status fill(Range range, std::uint32_t /*word*/, StreamHandle stream) override {
    {
      FAKE_CALL;
    }
    gpu_.expect_usable(stream, range);
    gpu_.launch(stream, range);
    return {};
  }

  Result<Address> find_other_word(Range range, std::uint32_t /*word*/, StreamHandle stream) override {
    FAKE_CALL;
    gpu_.resolve(range);
    gpu_.complete(gpu_.stream_state(stream).known);
    return Address{0};
  }

  // A page's offset is its first physical byte.
  Result<SharedPage> export_page(PageHandle page, std::size_t size) override {
    FAKE_CALL;
    return SharedPage{Descriptor(dup(STDERR_FILENO)), gpu_.pages_.at(page).bytes.begin, size};
  }

  Result<PageHandle> import_page(SharedPage page) override {
    FAKE_CALL;
    const FakeGpu::Page imported{.bytes = Range::sized(page.offset, page.size), .imported = true};
    return gpu_.pages_.emplace(PageHandle{2 * gpu_.next_id_++ + 1}, imported).first->first;
  }

  Result<SegmentHandle> export_segment(Address /*segment*/) override { return no_sharing(); }
  Result<Address> import_segment(const SegmentHandle& /*handle*/) override { return no_sharing(); }
  Status close_segment(Address /*segment*/) override { return no_sharing(); }

  Result<StreamHandle> create_stream() override { return gpu_.create_stream(); }
  Status destroy_stream(StreamHandle stream) override {
    gpu_.destroy_stream(stream);
    return {};
  }

  Result<StreamInfo> inspect(StreamHandle stream) override {
    FAKE_CALL;
    const FakeGpu::StreamState& state = gpu_.stream_state(stream);
    return state.capture != 0 ? StreamInfo{.capture = state.capture} : StreamInfo{.id = state.id};
  }

  // Every stream but the default one is non-blocking, which hides its capture best.
  bool is_capturing(StreamHandle stream) override {
    const std::lock_guard lock(gpu_.mutex_);
    ++gpu_.calls_[__func__];
    return gpu_.stream_state(stream).capture != 0;
  }

  Result<CaptureFrontier> capture_frontier(StreamHandle stream) override {
    FAKE_CALL;
    const FakeGpu::StreamState& state = gpu_.stream_state(stream);
    return CaptureFrontier{state.capture, state.frontier,
                           gpu_.options_.edges_are_programmatic ? std::vector<GraphNode>() : state.frontier};
  }

  Result<std::vector<GraphNode>> dependencies(GraphNode node) override {
    FAKE_CALL;
    return gpu_.nodes_.at(node);
  }

  Status join_capture(StreamHandle witness, StreamHandle capturing) override {
    FAKE_CALL;
    const std::uint64_t capture = gpu_.stream_state(capturing).capture;
    if (capture == 0 || std::exchange(gpu_.stream_state(witness).capture, capture) != 0)
      return misuse("joined no capture, or two at once");
    return {};
  }

  Status tie_to_graph(StreamHandle capturing, const std::shared_ptr<const void>& token) override {
    if (!gpu_.options_.reports_dead_graphs) return DriverDevice::tie_to_graph(capturing, token);
    FAKE_CALL;
    gpu_.graph_tokens_.push_back(token);
    return {};
  }

  Result<bool> notice_other_context() override {
    ++gpu_.context_notices;
    const std::lock_guard lock(gpu_.mutex_);
    return gpu_.other_default_stream_.has_value();
  }

  bool may_have_reserved(Address address) override {
    const std::lock_guard lock(gpu_.mutex_);
    return std::ranges::any_of(gpu_.reservations_,
                               [address](Range range) { return range.contains(address); });
  }

  bool sees_capture() const override {
    const std::lock_guard lock(gpu_.mutex_);
    return !gpu_.seen_captures_.empty();
  }

  bool sees_capture_anywhere() const override { return sees_capture() || gpu_.sees_capture_elsewhere; }

  bool watch_stream(StreamHandle stream) override {
    const std::lock_guard lock(gpu_.mutex_);
    if (gpu_.listener != nullptr) gpu_.watched_.insert(stream);
    return gpu_.listener != nullptr;
  }

  Result<Event> create_event() override {
    FAKE_CALL;
    return gpu_.events_.try_emplace(Event{gpu_.next_id_++}).first->first;
  }

  Status destroy_event(Event event) override {
    FAKE_CALL;
    return gpu_.events_.erase(event) == 1 ? Status() : misuse("destroyed an unknown event");
  }

  Status record_event(Event event, StreamHandle stream) override {
    FAKE_CALL;
    const FakeGpu::StreamState& state = gpu_.stream_state(stream);
    if (state.capture != 0) return misuse("recorded an event on a capturing stream");
    gpu_.events_.at(event) = state.known;
    gpu_.recorders_[event] = {stream, state.id};
    return {};
  }

  Result<bool> finished(Event event) override {
    if (gpu_.on_query) gpu_.on_query();
    FAKE_CALL;
    if (const auto recorder = gpu_.recorders_.find(event);
        quirks().queries_touch_streams && recorder != gpu_.recorders_.end()) {
      const FakeGpu::StreamState& state = gpu_.stream_state(recorder->second.first);
      if (state.id != recorder->second.second || state.capture != 0)
        return misuse("queried an event of a dead or capturing stream");
    }
    return gpu_.is_done(gpu_.events_.at(event));
  }

  bool has_fence() const override { return gpu_.options_.fence; }

  Status record_fence(Event event) override {
    FAKE_CALL;
    if (!has_fence()) return misuse("recorded a fence, which this driver lacks");
    if (gpu_.invalidate_captures("a fence")) return {DARN_DRIVER_ERROR, "not permitted while capturing"};
    gpu_.recorders_.erase(event);
    gpu_.events_.at(event) = gpu_.options_.fences_lie ? FakeGpu::Clock{} : gpu_.issued_;
    return {};
  }

  Status synchronize() override {
    FAKE_CALL;
    if (gpu_.invalidate_captures("a device-wide wait"))
      return {DARN_DRIVER_ERROR, "not permitted while capturing"};
    gpu_.complete(gpu_.issued_);
    return {};
  }

 private:
  static Status no_sharing() { return {DARN_UNAVAILABLE, "the fake device shares no segment"}; }

  Status misuse(const char* what) {
    gpu_.complain(what);
    return {DARN_DRIVER_ERROR, what};
  }

  bool is_mapped(Range range) const {
    const auto after = gpu_.mappings_.lower_bound(range.end);
    return after != gpu_.mappings_.begin() && std::prev(after)->second.addresses.overlaps(range);
  }

  FakeGpu& gpu_;
};

class FakeDriver final : public Driver {
 public:
  explicit FakeDriver(std::vector<FakeGpu*> gpus) : gpus_(std::move(gpus)) {}

  const char* name() const override { return "fake"; }
  int device_count() const override { return static_cast<int>(gpus_.size()); }
  bool has_context(int ordinal) override { return gpu(ordinal).has_context; }

  std::optional<int> current_device() override {
    for (int ordinal = 0; ordinal < device_count(); ++ordinal) {
      if (gpu(ordinal).is_current) return ordinal;
    }
    return std::nullopt;
  }

  void listen(DriverListener& listener) override {
    for (FakeGpu* gpu : gpus_) gpu->listener = gpu->options_.tapped ? &listener : nullptr;
  }

  Result<std::unique_ptr<DriverDevice>> open(int ordinal) override { return gpu(ordinal).open(); }

 private:
  FakeGpu& gpu(int ordinal) { return *gpus_.at(static_cast<std::size_t>(ordinal)); }

  std::vector<FakeGpu*> gpus_;
};

std::unique_ptr<DriverDevice> FakeGpu::open() {
  has_context = true;
  return std::make_unique<FakeDevice>(*this);
}

std::unique_ptr<Driver> make_fake_driver(std::vector<FakeGpu*> gpus) {
  return std::make_unique<FakeDriver>(std::move(gpus));
}

}  // namespace darn::testing
