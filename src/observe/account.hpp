#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "base/lock.hpp"
#include "base/result.hpp"
#include "base/units.hpp"
#include "darn/types.h"
#include "driver/driver.hpp"

namespace darn::core {

enum class Holding : std::uint8_t { kPages, kSmallSegment, kLargeSegment };

// Memory taken from the driver, or given back.
struct Change {
  Holding kind = Holding::kPages;
  Range range;
  bool grew = false;

  darn_action action() const {
    if (kind == Holding::kPages) return grew ? DARN_ACTION_MAP : DARN_ACTION_UNMAP;
    return grew ? DARN_ACTION_SEGMENT_ALLOCATE : DARN_ACTION_SEGMENT_FREE;
  }
};

void adjust(darn_gauges& gauges, bool small, std::int64_t amount);
void apply(darn_gauges& reserved, const Change& change);
void add_time(darn_timing& timing, Clock::time_point start);
void reset_peaks(darn_gauges& gauges);
void reset_totals(darn_gauges& gauges);

// For all but the figures that tallies keep.
void reset_peaks(darn_stats& stats);
void reset_totals(darn_stats& stats);

// Times a scope. The timing's lock must be held when the scope ends.
class Stopwatch {
 public:
  explicit Stopwatch(darn_timing& timing) : timing_(timing) {}
  ~Stopwatch() { add_time(timing_, start_); }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

 private:
  darn_timing& timing_;
  const Clock::time_point start_ = Clock::now();
};

// What one device holds from the driver, the limit on it, and the counts of rare events. The device lock
// guards it.
class Account {
 public:
  static constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

  std::size_t limit() const { return limit_; }
  void set_limit(std::size_t limit) { limit_ = limit; }
  std::size_t headroom() const { return headroom_; }
  void set_headroom(std::size_t headroom) { headroom_ = headroom; }
  std::size_t reserved() const { return static_cast<std::size_t>(stats_.reserved_bytes.all.current); }

  // Fails if `bytes` more would exceed the limit, or eat into the headroom.
  Status admit(std::size_t bytes, Device& device) const;

  // Counts bytes against the limit while they are being fetched without the lock.
  void expect(std::size_t bytes) { expected_ += bytes; }
  void stop_expecting(std::size_t bytes) { expected_ -= bytes; }

  // Pages that touch count as one change.
  void record(const Change& change);

  // What was recorded since the last call, for whoever knows which pool and request it was for.
  std::vector<Change> take_changes() { return std::exchange(changes_, {}); }
  bool has_changes() const { return !changes_.empty(); }

  // The plain counters are incremented in place.
  darn_stats& stats() { return stats_; }

 private:
  darn_stats stats_{};
  std::size_t limit_ = kNoLimit;
  std::size_t headroom_ = 0;
  std::size_t expected_ = 0;
  std::vector<Change> changes_;
};

}  // namespace darn::core
