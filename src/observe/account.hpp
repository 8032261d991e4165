#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "base/result.hpp"
#include "base/units.hpp"
#include "darn/types.h"

namespace darn::core {

enum class Holding : std::uint8_t { kPages, kSmallSegment, kLargeSegment };

// What one device holds from the driver, the limit on it, and the counts of rare events. The device lock
// guards it.
class Account {
 public:
  static constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

  std::size_t limit() const { return limit_; }
  void set_limit(std::size_t limit) { limit_ = limit; }
  std::size_t reserved() const { return static_cast<std::size_t>(stats_.reserved_bytes.all.current); }

  // Fails if `bytes` more would exceed the limit.
  Status admit(std::size_t bytes) const;

  // Counts bytes against the limit while they are being fetched without the lock.
  void expect(std::size_t bytes) { expected_ += bytes; }
  void stop_expecting(std::size_t bytes) { expected_ -= bytes; }

  void grew(Holding kind, Range range);
  void shrank(Holding kind, Range range);

  // The plain counters are incremented in place.
  darn_stats& stats() { return stats_; }

  void reset_peaks();
  void reset_totals();

 private:
  void change(Holding kind, std::int64_t sign, Range range);

  darn_stats stats_{};
  std::size_t limit_ = kNoLimit;
  std::size_t expected_ = 0;
};

}  // namespace darn::core
