#pragma once

#include "observe/gauges.hpp"

namespace darn::core {

// Counts and times the driver calls that take or give back one device's memory. Thread-safe, since those
// calls are made without the device lock.
class DriverMeter {
 public:
  void count_call() {
    const Lock lock(mutex_);
    ++stats_.driver_calls;
  }

  // Both run `body`, and add its time to the figure of that name.
  template <typename Body>
  auto time_mapping(Body body) {
    return time(&darn_stats::map_time, body);
  }
  template <typename Body>
  auto time_unmapping(Body body) {
    return time(&darn_stats::unmap_time, body);
  }

  void report(darn_stats& stats) {
    const Lock lock(mutex_);
    stats.driver_calls = stats_.driver_calls;
    stats.map_time = stats_.map_time;
    stats.unmap_time = stats_.unmap_time;
  }

  // Of both kinds of call, including the time before any reset().
  std::int64_t lifetime_ns() {
    const Lock lock(mutex_);
    return earlier_ns_ + stats_.map_time.total_ns + stats_.unmap_time.total_ns;
  }

  void reset() {
    const Lock lock(mutex_);
    earlier_ns_ += stats_.map_time.total_ns + stats_.unmap_time.total_ns;
    stats_ = {};
  }

 private:
  template <typename Body>
  auto time(darn_timing darn_stats::* figure, Body& body) {
    const Clock::time_point start = Clock::now();
    auto result = body();
    const Lock lock(mutex_);
    add_time(stats_.*figure, start);
    return result;
  }

  Mutex mutex_{Rank::kLeaf};
  darn_stats stats_ DARN_GUARDED_BY(mutex_){};
  std::int64_t earlier_ns_ DARN_GUARDED_BY(mutex_) = 0;
};

}  // namespace darn::core
