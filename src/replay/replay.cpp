#include "replay/replay.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace darn::core {
namespace {

class Player {
 public:
  Player(Allocator& allocator, DeviceAllocator& device, const Trace& trace)
      : allocator_(allocator), device_(device), trace_(trace), blocks_(trace.slots) {}

  ~Player() {
    free_what_is_left().ignore();
    for (StreamHandle stream : streams_) {
      device_.retire_stream(stream);
      device_.driver->destroy_stream(stream).ignore();
    }
  }
  Player(const Player&) = delete;
  Player& operator=(const Player&) = delete;

  Status create_streams() {
    while (streams_.size() < trace_.streams) {
      DARN_LET(stream, device_.driver->create_stream());
      DARN_TRY(device_.vouch_stream(streams_.emplace_back(stream), DARN_VOUCH_ALIVE));
    }
    return {};
  }

  Status play_pass() {
    for (const Trace::Event& event : trace_.events) {
      if (const Status status = play(event); !status.ok()) {
        return {status.code(), concat("line ", event.line, ": ", status.message())};
      }
    }
    return free_what_is_left();
  }

  std::size_t peak_live_bytes() const { return peak_live_; }

 private:
  Status play(const Trace::Event& event) {
    if (event.action == Trace::Action::kStep) {
      device_.overflow.end_step();
      return device_.driver->synchronize();
    }
    if (event.action == Trace::Action::kFree) return free(blocks_[event.slot]);
    DARN_LET(address, allocator_.allocate(0, event.size, streams_[event.stream]));
    blocks_[event.slot] = Range::sized(address, round_up(event.size, kAlignment));
    live_ += blocks_[event.slot].size();
    peak_live_ = std::max(peak_live_, live_);
    return {};
  }

  Status free(Range& block) {
    live_ -= block.size();
    return allocator_.free(std::exchange(block, {}).begin);
  }

  Status free_what_is_left() {
    for (Range& block : blocks_) DARN_TRY(free(block));
    return {};
  }

  Allocator& allocator_;
  DeviceAllocator& device_;
  const Trace& trace_;
  std::vector<StreamHandle> streams_;
  std::vector<Range> blocks_;
  std::size_t live_ = 0;
  std::size_t peak_live_ = 0;
};

}  // namespace

Result<ReplayReport> replay(Allocator& allocator, const Trace& trace, int passes) {
  DARN_LET(device, allocator.device(0));
  Player player(allocator, *device, trace);
  DARN_TRY(player.create_streams());

  ReplayReport report;
  for (int pass = 0; pass < passes && report.out_of_memory.empty(); ++pass) {
    reset_totals(*device);
    const Clock::time_point start = Clock::now();
    Status status = player.play_pass();
    if (!status.ok() && status.code() != DARN_OUT_OF_MEMORY) return status;
    report.seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    const darn_stats stats = read_stats(*device);
    report.driver_calls.push_back(stats.driver_calls);
    report.driver_seconds.push_back(static_cast<double>(stats.map_time.total_ns + stats.unmap_time.total_ns) /
                                    1e9);
    report.device_waits += stats.device_waits;
    report.peak_reserved_bytes = static_cast<std::size_t>(stats.reserved_bytes.all.peak);
    report.peak_overflow_bytes = static_cast<std::size_t>(stats.overflow_bytes.peak);
    report.out_of_memory = status.message();
  }
  report.peak_live_bytes = player.peak_live_bytes();
  return report;
}

}  // namespace darn::core
