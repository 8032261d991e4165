#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "support/pools.hpp"

namespace darn::testing {

// A program's decisions, read from bytes: a fuzzer's, or random ones.
class Choices {
 public:
  explicit Choices(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  bool is_spent() const { return bytes_.empty(); }
  std::size_t below(std::size_t bound);
  bool one_in(std::size_t count) { return below(count) == count - 1; }

  template <typename Container>
  auto among(Container& items) {
    return std::next(items.begin(), static_cast<std::ptrdiff_t>(below(items.size())));
  }

 private:
  std::span<const std::uint8_t> bytes_;
};

// An arbitrary but correct program that uses everything, on two GPUs whose calls may fail. It knows nothing
// of the allocator's bookkeeping: it checks blocks by their physical bytes, and the fake GPUs check them
// against unfinished work.
class Model {
 public:
  struct Options {
    static Options choose(Choices& choices);

    Settings settings = impatient();
    FakeGpu::Options gpu{.capacity = 512 * kMiB};
    bool injects_failures = true;  // after one, the checks of how much darn holds no longer apply

    // Vouches that every use is recorded, though some are not. The allocator then hands memory over behind an
    // event on its owner alone, which is the rule that a drop-in must not use.
    bool vouch_falsely = false;

    // Now and then, one stream allocates and frees enough small blocks with recorded uses to start batching.
    bool has_bursts = false;
    bool has_tracker = false;
  };

  Model(Choices choices, const Options& options);

  // Runs until the choices are spent, or to the first violation, and returns what that was.
  std::vector<std::string> run();

  darn_stats stats() { return rig_.stats(); }
  const std::map<std::string, int>& successes() const { return successes_; }

 private:
  using Bytes = std::vector<Range>;
  static constexpr std::array kTags{"first", "second"};
  static constexpr int kNoTag = -1;

  struct Lane {
    StreamHandle stream;
    bool allocates = true;
    bool vouched = true;
    bool records_all_uses = false;
    bool may_capture = false;              // without a route
    std::vector<StreamHandle> owes_waits;  // for streams that used blocks which it has since freed
  };

  struct Live {
    Range addresses;
    Lane* lane = nullptr;  // null if it is a graph's, or names no stream
    std::uint64_t pool = 0;
    int tag = kNoTag;
    Bytes bytes;  // none while it sleeps
    std::vector<StreamHandle> unrecorded_users;
    std::vector<std::function<bool()>> peer_uses;
    bool used_on_fork = false;
  };

  // A pool that is in use.
  struct Pool {
    std::uint64_t id = 0;
    int tag = kNoTag;
    bool is_graph = false;
    bool no_split = false;
    bool has_served = false;
    bool met_capture = false;     // it served a request during one, so it keeps its memory in place
    std::vector<Range> captured;  // the addresses that a replay touches
    Bytes ever_used;
    std::optional<std::pair<Checkpoint, std::vector<Live>>> saved;
  };

  struct Gpu {
    int ordinal = 0;
    FakeGpu& fake;
    std::unique_ptr<DriverDevice> source = fake.open();  // for pools with a backing
    std::vector<Lane> lanes;
    Lane* favourite = nullptr;
    std::vector<Live> live;
    std::map<Address, Address> occupied;  // the physical bytes of live blocks
    std::vector<std::pair<Bytes, std::function<bool()>>> freed_under_peer;
    std::list<Pool> pools;
    std::size_t limit = kMaxRequest;
    std::size_t headroom = 0;
    std::size_t peak_blocks = 0;

    StreamHandle capturing{};
    StreamHandle fork{};  // joins and leaves the captures
    Pool* capture = nullptr;
    Bytes unjoined;                                 // freed in the capture, while the fork may still use them
    std::vector<std::pair<Range, Bytes>> unrouted;  // the temporaries of live graphs that have no pool
  };

  // model.cpp
  void set_up(Gpu& gpu);
  void step(Gpu& gpu);
  void wind_up();
  DeviceAllocator& device(Gpu& gpu) { return rig_.device(gpu.ordinal); }
  bool succeeds(const char* what, const Status& status, std::initializer_list<darn_status> excused = {});
  void violation(const std::string& what) { violations_.push_back(what); }
  void check_statistics(Gpu& gpu);
  void check_snapshot(Gpu& gpu);
  void change_settings(Gpu& gpu);
  void use_pinned(Gpu& gpu);

  // blocks.cpp
  std::size_t choose_size();
  void allocate(Gpu& gpu);
  std::optional<Live> request(Gpu& gpu, StreamHandle stream, Pool* pool, int tag, Range at = {});
  void check_refusal(Gpu& gpu, std::size_t size, const Pool* pool, const std::string& message);
  void check_overflow(Gpu& gpu, const Live& block, bool had_host_pages);
  void occupy(Gpu& gpu, Live& block);
  void vacate(Gpu& gpu, Live& block);
  void free_block(Gpu& gpu, std::size_t index);
  void burst(Gpu& gpu);
  void use_elsewhere(Gpu& gpu);
  void replace_stream(Gpu& gpu);
  void capture_without_route(Gpu& gpu);
  void destroy_unrouted_graphs(Gpu& gpu);

  // refusals.cpp
  std::string observe(Gpu& gpu);
  void expect_unchanged(Gpu& gpu, const std::string& before, const Pool* pool);
  void refuse_arguments(Gpu& gpu);
  void refuse_first_request(Gpu& gpu);

  // pools.cpp
  Pool& add_pool(Gpu& gpu, bool is_graph);
  void release_pool(Gpu& gpu, std::list<Pool>::iterator pool);
  void step_capture(Gpu& gpu);
  void end_capture(Gpu& gpu);
  void use_pool(Gpu& gpu);
  void restore(Gpu& gpu, Pool& pool);
  void sleep_or_wake(int tag);
  bool is_asleep(int tag) const { return tag != kNoTag && asleep_.at(static_cast<std::size_t>(tag)); }

  Choices choices_;
  const Options options_;
  std::vector<Gpu> gpus_;  // outlive the rig, whose pools give their segments back
  Rig rig_;
  std::array<bool, kTags.size()> asleep_{};
  std::vector<Range> pinned_;
  Range last_freed_;
  std::uint64_t pools_made_ = 0;
  bool may_fail_ = false;    // this step
  bool has_failed_ = false;  // ever
  std::map<std::string, int> successes_;
  std::vector<std::string> violations_;
};

}  // namespace darn::testing
