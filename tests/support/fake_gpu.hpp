#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "driver/driver.hpp"

namespace darn::testing {

using namespace darn::core;

// A GPU that is stricter than a real one. Work finishes only when a test says so, every byte has a physical
// address, and whatever would be undefined or racy on hardware becomes a complaint. It shares no code with
// the allocator.
class FakeGpu {
 public:
  struct Options {
    std::size_t capacity = 4 * kGiB;
    std::optional<std::size_t> host_capacity = 4 * kGiB;  // empty if the driver has no host pages
    bool virtual_memory = true;
    bool fence = true;
    bool refuses_rdma_access = false;     // although it advertises the flag
    bool fences_lie = false;              // they finish at once: sabotage, to test the tests
    bool edges_are_programmatic = false;  // a capture waits only for the start of other nodes
    bool reports_dead_graphs = true;
    bool tapped = false;  // the allocator hears of the ends of streams and the starts of captures
    Quirks quirks;
  };

  FakeGpu(int ordinal, Options options);

  // ---- The program's side ----

  StreamHandle create_stream();
  void destroy_stream(StreamHandle stream);  // its work goes on, and the next new stream gets its handle

  // Queues a kernel that touches `range`.
  void launch(StreamHandle stream, Range range);
  void wait_for(StreamHandle waiter, StreamHandle awaited);

  // Complains unless all unfinished work on the bytes behind `range` is ordered before `stream`'s next.
  void expect_usable(StreamHandle stream, Range range);

  void finish(StreamHandle stream);  // and whatever it waits for
  void finish_all();

  // A stream that waits for a capturing one joins its capture, and ending it ends it for all.
  void begin_capture(StreamHandle stream);
  bool end_capture(StreamHandle stream);  // false if the capture was invalidated
  void destroy_graphs();                  // of all captures so far; their replays must have finished

  // Until it is called with false, launches on the default stream go to that of another library's context.
  void use_other_context(bool on);

  // ---- The test's side ----

  std::vector<Range> physical(Range range);
  bool peer_can_access(Range range);
  std::vector<std::string> take_complaints();
  std::size_t bytes_in_use();
  std::size_t host_bytes_in_use();
  std::size_t bytes_on_host(Range range);
  bool is_on_host(Range range) { return bytes_on_host(range) > 0; }
  bool has_graphs();  // that darn has tied something to
  std::size_t bytes_pinned_by(
      const std::vector<Range>& bytes);              // the size of the card's pages and segments they touch
  std::function<bool()> watch(StreamHandle stream);  // says whether its work so far has finished
  std::size_t resources();                           // pages, mappings, address ranges, segments and events
  std::size_t calls();
  std::size_t calls(const std::string& name);

  // Makes the call after the next `skipped` fail, once. disarm() says whether it did.
  void fail_after(std::size_t skipped, darn_status code = DARN_DRIVER_ERROR);
  bool disarm();
  void always_fail(const std::string& name);  // "*" for every call
  void stop_failing();

  // Runs, unlocked, before each query of an event, so that work can finish while the allocator waits.
  std::function<void()> on_query;

  // Runs, unlocked, as each call begins, so that a test can make the call block. It also runs with "granted"
  // as grant_access() returns. Set it before threads start.
  std::function<void(std::string_view call)> before_call;

  DriverListener* listener = nullptr;  // set if the GPU is tapped
  bool sees_capture_elsewhere = false;
  std::atomic<bool> has_context{false};
  std::atomic<std::size_t> context_notices{0};
  std::size_t last_segment_request = 0;
  bool is_current = false;
  std::vector<ProcessMemory> processes;
  std::size_t pinnable = kMaxRequest;

  std::unique_ptr<DriverDevice> open();

 private:
  friend class FakeDevice;
  friend class FakeDriver;

  // For each stream id, a count of its operations.
  using Clock = std::map<std::uint64_t, std::uint64_t>;

  struct StreamState {
    std::uint64_t id = 0;
    Clock known;  // what its next operation is ordered after
    std::uint64_t capture = 0;
    bool invalidated = false;
    std::vector<GraphNode> frontier;
  };
  struct Work {
    std::uint64_t stream;
    std::uint64_t number;
    Range addresses;
    std::vector<Range> bytes;
  };
  struct Page {
    Range bytes;
    bool rdma = false;
    bool imported = false;
    int mappings = 0;
  };
  struct Mapping {
    Range addresses;
    Range bytes;
    std::optional<PageHandle> page;  // none for a segment
    bool accessible = false;
    bool open_to_peer = false;
    bool pinned = false;  // host memory, whose addresses stand for its bytes
  };

  static constexpr Address kHostBytes = Address{1} << 60;  // added to the physical addresses of host pages

  Status enter(const std::string& call);
  void complain(const std::string& what);
  StreamState& stream_state(StreamHandle stream);
  std::vector<Range> resolve(Range range);
  Result<Range> take_memory(std::size_t size, bool on_host = false);
  Address take_addresses(std::size_t size);
  bool is_done(const Clock& clock) const;
  void complete(const Clock& clock);
  bool invalidate_captures(const char* by);

  const int ordinal_;
  const Options options_;
  std::mutex mutex_;
  std::vector<std::string> complaints_;
  std::map<std::string, std::size_t> calls_;
  std::set<std::string> failing_;
  std::optional<std::size_t> countdown_;
  darn_status injected_code_ = DARN_DRIVER_ERROR;

  std::map<StreamHandle, StreamState> streams_;
  std::vector<StreamHandle> dead_handles_;
  std::uint64_t next_id_ = 1;
  Clock issued_;
  Clock done_;
  std::vector<Work> unfinished_;
  std::map<Event, Clock> events_;
  std::map<Event, std::pair<StreamHandle, std::uint64_t>> recorders_;
  std::map<GraphNode, std::vector<GraphNode>> nodes_;
  std::vector<std::shared_ptr<const void>> graph_tokens_;
  std::optional<StreamHandle> other_default_stream_;
  std::set<StreamHandle> watched_;
  std::set<StreamHandle> seen_captures_;
  bool has_peer_ = false;

  Address next_address_;
  Address next_byte_ = kGranule;
  std::size_t in_use_ = 0;
  std::size_t host_in_use_ = 0;
  std::set<Range> reservations_;
  std::map<PageHandle, Page> pages_;
  std::map<Address, Mapping> mappings_;
};

// The GPUs must outlive the driver.
std::unique_ptr<Driver> make_fake_driver(std::vector<FakeGpu*> gpus);

}  // namespace darn::testing
