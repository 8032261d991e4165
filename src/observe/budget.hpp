#pragma once

#include <cstddef>
#include <set>

#include "driver/driver.hpp"
#include "observe/gauges.hpp"

namespace darn::core {

// Counts what one device holds from the driver, and grants more while the limit and the headroom allow it.
class Budget {
 public:
  Budget(DriverDevice& device, std::size_t total_bytes, const char* name_of_limit = "the limit")
      : device_(device), total_(total_bytes), name_of_limit_(name_of_limit) {}

  std::size_t total() const { return total_; }  // of the device
  std::size_t limit() const DARN_LOCKED { return std::min(limit_, total_); }
  std::size_t headroom() const DARN_LOCKED { return headroom_; }
  void set_limit(std::size_t bytes) DARN_LOCKED { limit_ = bytes < total_ ? bytes : kNoLimit; }
  void set_headroom(std::size_t bytes) DARN_LOCKED { headroom_ = bytes; }

  // Fails if `bytes` more would exceed the limit, or eat into the headroom, which is at least `margin`.
  Status check(std::size_t bytes, std::size_t margin = 0) const DARN_LOCKED;

  Status refusal() const DARN_LOCKED;  // at the limit

  // The most that check() and the card would allow now.
  std::size_t room(std::size_t margin) const DARN_LOCKED;

  // has_room() says whether `bytes` more would leave a margin, both below the limit and on the card. Only
  // then may a heap grow to save time, because other libraries cannot make darn give that memory back.
  // has_most_of_card() also requires that the limit and other users leave darn three quarters of the card.
  bool has_room(std::size_t bytes) const DARN_LOCKED { return has_room(bytes, 0); }
  bool has_most_of_card(std::size_t bytes) const DARN_LOCKED { return has_room(bytes, total_ / 4 * 3); }

  // A caller that has passed check() calls grant() before it releases the device lock to call the driver, and
  // end_grant() afterwards. In between, `bytes` count against the limit, so that two threads cannot both pass
  // check() for the same remaining bytes.
  void grant(std::size_t bytes) DARN_LOCKED { granted_ += bytes; }
  void end_grant(std::size_t bytes) DARN_LOCKED { granted_ -= bytes; }

  // Numbers the steps in which pages are being created or released. Until such a step commits, its bytes
  // count as taken although they may be about to serve another request, or to come back.
  std::uint64_t begin_step() DARN_LOCKED { return *steps_.insert(++last_step_).first; }
  void end_step(std::uint64_t step) DARN_LOCKED { steps_.erase(step); }
  std::uint64_t last_step() const DARN_LOCKED { return last_step_; }
  bool has_steps_up_to(std::uint64_t step) const DARN_LOCKED {
    return !steps_.empty() && *steps_.begin() <= step;
  }

  void charge(const Change& change) DARN_LOCKED;

  // Only the reserved bytes, the segments, the split holes of heaps, and the counts of growths and shrinks
  // are filled in.
  darn_stats& stats() DARN_LOCKED { return stats_; }

 private:
  static constexpr std::size_t kNoLimit = SIZE_MAX;

  bool has_room(std::size_t bytes, std::size_t least_share) const DARN_LOCKED;

  DriverDevice& device_;
  const std::size_t total_;
  const char* const name_of_limit_;
  std::size_t limit_ DARN_DEVICE_STATE = kNoLimit;
  std::size_t headroom_ DARN_DEVICE_STATE = 0;
  std::size_t granted_ DARN_DEVICE_STATE = 0;
  std::set<std::uint64_t> steps_ DARN_DEVICE_STATE;  // under way
  std::uint64_t last_step_ DARN_DEVICE_STATE = 0;
  darn_stats stats_ DARN_DEVICE_STATE{};
};

}  // namespace darn::core
