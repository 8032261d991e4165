#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/result.hpp"
#include "base/units.hpp"
#include "driver/listener.hpp"

namespace darn::core {

enum class PageHandle : std::uint64_t {};
enum class Event : std::uintptr_t { kNone };

struct MemoryInfo {
  std::size_t free = 0;
  std::size_t total = 0;
};

struct ProcessMemory {
  int pid = 0;
  std::size_t bytes = 0;
};

// These cannot change once a page exists, so darn asks for them on every page, whether or not it will be
// exported.
struct alignas(4) PageFlags {
  bool exportable = false;
  bool rdma = false;
  bool on_host = false;  // the page is host memory, which only devices can address
};

struct StreamInfo {
  std::uint64_t id = 0;       // never reused; 0 for the default stream; unknown while capturing
  std::uint64_t capture = 0;  // nonzero while the stream is capturing
  bool per_thread = false;    // the handle means another stream on each thread
};

enum class GraphNode : std::uintptr_t {};

// The nodes that a capturing stream's next operation will depend on.
struct CaptureFrontier {
  std::uint64_t capture = 0;  // as in StreamInfo
  std::vector<GraphNode> nodes;
  std::vector<GraphNode> finished;  // of those, the ones whose end it waits for, not just their start
};

// A page on its way to another process.
struct SharedPage {
  Descriptor file;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

// Ways in which a runtime restricts darn more than CUDA usually does.
struct Quirks {
  bool queries_touch_streams = false;  // of an event: the stream that recorded it must live, and not capture
  bool waits_break_all_captures = false;  // on every device of the process
  bool segments_are_hooked = false;       // a library of the program's allocates and frees them
};

// Everything darn asks of one device. Any thread may call, whatever device is current on it, and during any
// thread's capture unless a method says otherwise. A call that fails changes nothing.
class DriverDevice {
 public:
  virtual ~DriverDevice() = default;

  virtual Result<MemoryInfo> memory_info() = 0;
  virtual std::string name() = 0;
  virtual std::string pci_address() = 0;  // such as 0000:3b:00.0; empty if unknown
  virtual Quirks quirks() const { return {}; }
  virtual std::vector<ProcessMemory> processes() { return {}; }  // that use the device, if known; slow

  // Virtual memory. Sizes and addresses are multiples of kGranule.
  virtual const char* doubt_about_pages() const { return nullptr; }  // why they are not used unasked
  virtual Result<PageFlags> page_support() = 0;       // as advertised; unavailable if there is none
  virtual const char* why_no_host_pages() const = 0;  // null if PageFlags::on_host is advertised
  virtual Result<Address> reserve_addresses(std::size_t size) = 0;
  virtual Status release_addresses(Range range) = 0;
  virtual bool may_have_reserved(Address /*address*/) { return true; }  // it never waits for the device
  virtual Result<PageHandle> create_page(std::size_t size, PageFlags flags) = 0;
  virtual Status release_page(PageHandle page) = 0;
  virtual Status map(Range range, PageHandle page) = 0;
  virtual Status grant_access(Range range) = 0;  // may span several mappings
  virtual Status unmap(Range range) = 0;         // exactly one mapping; need not wait for its work

  virtual Result<Address> allocate_segment(std::size_t size) = 0;
  virtual Status free_segment(Range segment) = 0;  // may wait for the device; not during a capture

  // Page-locks host memory for all devices. A page may lie in several pinned ranges, at different addresses.
  virtual Status pin(Range range) = 0;    // waits for nothing
  virtual Status unpin(Range range) = 0;  // waits for running kernels

  // Lets `accessor`, of the same driver, use this device's segments, and whatever grant_access() covers from
  // now on.
  virtual Status enable_peer(DriverDevice& accessor) = 0;

  // Either end may be on the host or on any device.
  virtual Status copy(Address to, Address from, std::size_t size, StreamHandle stream) = 0;
  virtual Status wait(StreamHandle stream) = 0;

  // For ranges of whole words. The second waits, and returns the first word that differs, or 0; it is
  // unavailable where the device cannot search by itself.
  virtual Status fill(Range range, std::uint32_t word, StreamHandle stream) = 0;
  virtual Result<Address> find_other_word(Range /*range*/, std::uint32_t /*word*/, StreamHandle /*stream*/) {
    return Status(DARN_UNAVAILABLE, "the device has no kernel for searching");
  }

  // Sharing between processes. An imported page is mapped and released like any other.
  virtual Result<SharedPage> export_page(PageHandle page, std::size_t size) = 0;
  virtual Result<PageHandle> import_page(SharedPage page) = 0;
  virtual Result<SegmentHandle> export_segment(Address segment) = 0;
  virtual Result<Address> import_segment(const SegmentHandle& handle) = 0;
  virtual Status close_segment(Address segment) = 0;

  // A stream passed here must be alive.
  virtual Result<StreamHandle> create_stream() = 0;
  virtual Status destroy_stream(StreamHandle stream) = 0;
  virtual Result<StreamInfo> inspect(StreamHandle stream) = 0;
  virtual bool is_capturing(StreamHandle stream) = 0;  // for the default stream: is any blocking stream?
  virtual Result<CaptureFrontier> capture_frontier(StreamHandle stream) = 0;
  virtual Result<std::vector<GraphNode>> dependencies(GraphNode node) = 0;  // that end before it starts

  // For a capture that was not announced to darn. join_capture() makes `witness`, an idle stream from
  // create_stream(), count as capturing until that capture ends; the graph gains no node. tie_to_graph()
  // holds a copy of `token` for as long as the graph, or a copy of it, can still run. It returns
  // DARN_UNAVAILABLE if the runtime cannot tell when that ends.
  virtual Status join_capture(StreamHandle /*witness*/, StreamHandle /*capturing*/) { return {}; }
  virtual Status tie_to_graph(StreamHandle /*capturing*/, const std::shared_ptr<const void>& /*token*/) {
    return {DARN_UNAVAILABLE, "the runtime does not say when a graph is destroyed"};
  }

  // Whether the calling thread has made another library's context on this device current. The default stream
  // then means that context's own. Fences and waits cover the context from now on, as they do that of every
  // stream that inspect() has seen.
  virtual Result<bool> notice_other_context() { return false; }

  // These answer false unless Driver::listen() has succeeded. sees_capture() says whether any library is
  // capturing on this device, or is about to. watch_stream() says whether the listener will be told before
  // `stream` is destroyed.
  virtual bool sees_capture() const { return false; }
  virtual bool sees_capture_anywhere() const { return false; }  // which a stream of this device may join
  virtual bool watch_stream(StreamHandle /*stream*/) { return false; }

  virtual Result<Event> create_event() = 0;
  virtual Status destroy_event(Event event) = 0;
  virtual Status record_event(Event event, StreamHandle stream) = 0;  // not on a capturing stream
  virtual Result<bool> finished(Event event) = 0;

  // These cover all work on the device, and destroy any capture in progress on it.
  virtual bool has_fence() const = 0;
  virtual Status record_fence(Event event) = 0;
  virtual Status synchronize() = 0;
};

class Driver {
 public:
  virtual ~Driver() = default;

  virtual const char* name() const = 0;
  virtual int device_count() const = 0;

  // Whether the process has a context there, which takes time to create and memory to keep.
  virtual bool has_context(int ordinal) = 0;
  virtual std::optional<int> current_device() = 0;  // of the calling thread's context

  // Has `listener` told of other libraries' calls, if they can be seen. Call it before any device is opened.
  // The listener must live for as long as the driver may be called.
  virtual void listen(DriverListener& /*listener*/) {}

  // Whether this thread is inside a call that darn has made to the driver, as a profiler's callback is.
  virtual bool is_in_call() const { return false; }

  // The first call that touches the device. The driver must outlive the result.
  virtual Result<std::unique_ptr<DriverDevice>> open(int ordinal) = 0;
};

}  // namespace darn::core
