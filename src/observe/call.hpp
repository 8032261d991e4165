#pragma once

#include <optional>

#include "base/gate.hpp"
#include "observe/events.hpp"
#include "observe/stack.hpp"

namespace darn::core {

// The lock of one device, with what a Call needs in order to take and release it.
struct DeviceLock {
  Gate& gate;
  Events& events;
  const bool captures_stacks;  // for the checker
  Mutex mutex{Rank::kDevice};
};

// One call into a device from outside. It holds the device lock for as long as it exists.
//
// A function that may release the lock takes a `Call&`. Whatever its caller has read before must be read
// again afterwards, and the pools and arenas that the caller holds on to need a KeepAlive. Any other function
// takes a `const Call&`, or none.
class DARN_GUARD_TYPE Call {
 public:
  // With `action`, it first calls the program's `capture_context` hook, before it takes the lock. The result
  // is `context`, which goes with the events of this call.
  explicit Call(DeviceLock& lock, std::optional<darn_action> action = {})
      DARN_ACQUIRES(device_lock) DARN_UNCHECKED
      : context(action&& lock.events.hooks().captures ? lock.events.hooks().capture(*action) : nullptr),
        stack(lock.captures_stacks && (action == DARN_ACTION_ALLOCATE || action == DARN_ACTION_FREE)
                  ? Stack::capture()
                  : Stack()),
        lock_(lock) {
    lock_.mutex.lock();
  }
  // For a thread that has just taken the lock itself.
  Call(DeviceLock& lock, std::adopt_lock_t /*tag*/) DARN_ACQUIRES(device_lock) DARN_UNCHECKED : lock_(lock) {}
  ~Call() DARN_RELEASES() DARN_UNCHECKED {
    lock_.events.end_call(dropped_);
    lock_.mutex.unlock();
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  Events& events() const { return lock_.events; }

  // Gets a Gate::Pass for the rest of the call. Call it before taking memory from the driver or giving it
  // back. It releases the lock if it must wait for the Gate.
  void pass_gate() {
    if (pass_ || pass_.emplace(lock_.gate, std::try_to_lock)) return;
    unlocked(*this, [this] { pass_.emplace(lock_.gate); });
  }

  // For unlocked() and poll_for().
  void lock() DARN_UNCHECKED { lock_.mutex.lock(); }
  void unlock() DARN_UNCHECKED { lock_.mutex.unlock(); }

  const Context context;
  const Stack stack;
  std::size_t margin = 0;  // of the card, which this request must leave free; see Note [Overflow]

 private:
  DeviceLock& lock_;
  Dropped dropped_;
  std::optional<Gate::Pass> pass_;
};

// Holds the device lock for a call that only emits events, and captures no context for them. It costs much
// less to make than a Call.
class DARN_GUARD_TYPE BriefCall {
 public:
  explicit BriefCall(DeviceLock& lock) DARN_ACQUIRES(device_lock) DARN_UNCHECKED : lock_(lock) {
    lock_.mutex.lock();
  }
  ~BriefCall() DARN_RELEASES() DARN_UNCHECKED {
    lock_.events.end_call(dropped_);
    lock_.mutex.unlock();
  }
  BriefCall(const BriefCall&) = delete;
  BriefCall& operator=(const BriefCall&) = delete;

 private:
  DeviceLock& lock_;
  Dropped dropped_;
};

}  // namespace darn::core
