#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

#include "base/annotations.hpp"

namespace darn::core {

using Clock = std::chrono::steady_clock;

// Note [Locks]
//
// Every lock has a rank. A thread takes locks in rising rank, and test builds abort if it does not. A pass
// through the Gate comes before all of them. docs/design.md says what may happen while each is held.
enum class Rank : std::uint8_t {
  kSleep,         // one sleep or wake at a time
  kSetup,         // the creation of the process's allocator
  kOpen,          // the opening of devices, and changes of settings and hooks
  kDevice,        // everything of one device that is not an arena's; taken through a Call
  kPinnedDriver,  // pinning and unpinning
  kProbe,         // the first trial of a device's pages
  kPageStore,     // the cleanup that is owed to the driver
  kCaptureGroup,  // a device-wide wait
  kArena,         // the holder of the device lock may take several
  kPinned,        // pinned blocks
  kImporter,
  kTimeline,
  kRecall,  // one recall of exported pages at a time
  kExporter,
  kChildren,
  kLeaf,  // no lock is taken under one of these
};

// These keep count of the calling thread's locks in test builds, and do nothing in others.
#ifdef DARN_CHECKED
void count_lock(Rank rank);
void count_unlock(Rank rank);
bool holds_lock(Rank rank);
#else
inline void count_lock(Rank /*rank*/) {}
inline void count_unlock(Rank /*rank*/) {}
inline bool holds_lock(Rank /*rank*/) { return false; }
#endif

class DARN_LOCK_TYPE Mutex {
 public:
  constexpr explicit Mutex(Rank rank) : rank_(rank) {}

  void lock() DARN_ACQUIRES() DARN_UNCHECKED {
    count_lock(rank_);
    mutex_.lock();
    set_holder(__builtin_thread_pointer());
  }
  bool try_lock() DARN_ANNOTATE(try_acquire_capability(true)) DARN_UNCHECKED {
    if (!mutex_.try_lock()) return false;
    count_lock(rank_);
    set_holder(__builtin_thread_pointer());
    return true;
  }
  void unlock() DARN_RELEASES() DARN_UNCHECKED {
    count_unlock(rank_);
    set_holder(nullptr);
    mutex_.unlock();
  }

  bool is_held_by_this_thread() const {
    return holder_.load(std::memory_order_relaxed) == __builtin_thread_pointer();
  }

 private:
  void set_holder(const void* thread) { holder_.store(thread, std::memory_order_relaxed); }

  std::mutex mutex_;
  std::atomic<const void*> holder_{nullptr};
  const Rank rank_;
};

// For the warm path. Without contention it costs one atomic operation, where a mutex costs two. A waiter
// falls back to sleeping, because the holder may have been descheduled.
class DARN_LOCK_TYPE SpinLock {
 public:
  explicit SpinLock(Rank rank) : rank_(rank) {}

  void lock() DARN_ACQUIRES() DARN_UNCHECKED {
    count_lock(rank_);
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      lock_contended();
    }
  }
  void unlock() DARN_RELEASES() DARN_UNCHECKED {
    count_unlock(rank_);
    held_.store(false, std::memory_order_release);
  }

 private:
  void lock_contended();

  std::atomic<bool> held_{false};
  const Rank rank_;
};

// Holds a lock until the end of its scope, unless it is unlocked earlier.
template <typename Lockable>
class DARN_GUARD_TYPE Guard {
 public:
  explicit Guard(Lockable& lockable) DARN_ACQUIRES(lockable) : lockable_(lockable) { lockable.lock(); }
  Guard(Lockable& lockable, std::adopt_lock_t /*tag*/) DARN_REQUIRES(lockable) : lockable_(lockable) {}
  ~Guard() DARN_RELEASES() {
    if (held_) lockable_.unlock();
  }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

  void lock() DARN_ACQUIRES() {
    lockable_.lock();
    held_ = true;
  }
  void unlock() DARN_RELEASES() {
    held_ = false;
    lockable_.unlock();
  }

 private:
  Lockable& lockable_;
  bool held_ = true;
};

using Lock = Guard<Mutex>;

// Runs `body` with `guard` released. What the lock guards may have changed by the time this returns.
template <typename AnyGuard, typename Body>
auto unlocked(AnyGuard& guard, const Body& body) DARN_UNCHECKED {
  struct Relock {
    ~Relock() DARN_UNCHECKED { released.lock(); }
    AnyGuard& released;
  };
  guard.unlock();
  const Relock relock{guard};
  return body();
}

// Yields at first, and sleeps once the wait has grown long.
void back_off(Clock::duration waited);

// Polls `done` under the lock, and releases the lock between polls. The last poll comes after `limit` has
// passed, so that a thread which was descheduled does not mistake that for a slow device.
template <typename AnyGuard, typename Done>
bool poll_for(AnyGuard& guard, Clock::duration limit, const Done& done) DARN_UNCHECKED {
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; !done(); waited = Clock::now() - start) {
    if (waited >= limit) return false;
    unlocked(guard, [waited] { back_off(waited); });
  }
  return true;
}

// For poll_for(), where no lock is to be released between the polls.
struct KeptLock {
  void lock() {}
  void unlock() {}
};

// To clang, this stands for the lock of whichever device the code is working on. No thread holds two.
class DARN_LOCK_TYPE AnyDeviceLock{};
inline AnyDeviceLock device_lock;

#define DARN_LOCKED DARN_REQUIRES(::darn::core::device_lock)
#define DARN_DEVICE_STATE DARN_GUARDED_BY(::darn::core::device_lock)

}  // namespace darn::core
