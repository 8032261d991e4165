#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

namespace darn::core {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

// One atomic operation when uncontended, where a mutex needs two. Waiters fall back to sleeping, because
// the holder is sometimes inside the driver.
class SpinLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      lock_contended();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  void lock_contended();

  std::atomic<bool> held_{false};
};

// Releases a lock for a scope.
class Unlocked {
 public:
  explicit Unlocked(Lock& lock) : lock_(lock) { lock_.unlock(); }
  ~Unlocked() { lock_.lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  Lock& lock_;
};

// Yields at first, and sleeps once the wait has grown long.
void back_off(Clock::duration waited);

// Polls `done` under the lock, releasing it between polls. The last poll comes after `limit` has passed, so
// a thread that was descheduled does not mistake that for a slow device.
template <typename Done>
bool poll_for(Lock& lock, Clock::duration limit, const Done& done) {
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; !done(); waited = Clock::now() - start) {
    if (waited >= limit) return false;
    const Unlocked unlocked(lock);
    back_off(waited);
  }
  return true;
}

}  // namespace darn::core
