#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "allocator/host_share.hpp"
#include "allocator/pool_table.hpp"
#include "allocator/settings.hpp"
#include "allocator/warm_path.hpp"

namespace darn::core {

// Note [Overflow]
//
// A request of the default pool that the card cannot serve may go to the overflow pool, whose pages are host
// memory at device addresses. That pool is a heap like any other, so streams, recorded uses, stitching and
// checking work there unchanged. It has a Budget of its own, and its pages do not count as reserved. Its
// arenas are never warm, so every request tries the card first. Its pages stay until a trim, or until its own
// requests run out, because they take twenty times as long to create as the card's.
//
// A request that may overflow makes up to three attempts:
//
//   1. On the card, leaving a margin free. A job that overflows runs with a full card, and the driver still
//      needs memory to load kernels. Once host pages exist, recovery waits for the device only if that could
//      serve the request, because the rest of the step's requests will be refused too.
//   2. On the host, together with what is left of the card; see Note [Mixed blocks].
//   3. On the card again, exactly as without overflow. So the setting never makes a request fail.

// Owns the host pages of one device, and tells the user when they are used.
class Overflow {
 public:
  // `card` is what the device's other pools work with.
  Overflow(DeviceLock& lock, PoolTable& pools, WarmPath& warm, const MemoryServices& card,
           DriverDevice& driver, const Settings& settings);

  Status probe();  // tries a page

  // These take the device lock. The first tells the user if it cannot allow `amount`.
  void set_limit(Amount amount);
  void end_step();

  bool is_on() const DARN_LOCKED { return limit_ > 0; }
  std::size_t margin() const;                                        // for a request's first attempt
  Result<Pool*> pool_for(Call& call, std::size_t size) DARN_LOCKED;  // creates the pool if it is new

  // For a block that the pool has just given out; see mix_with_card(). Other mixed blocks hold
  // `taken_already` bytes of the card.
  Taken use_rest_of_card(Call& call, Taken& on_host, std::size_t taken_already) DARN_LOCKED;

  // Thread-safe.
  bool was_used() const { return was_used_.load(std::memory_order_acquire); }
  bool holds(Address address) DARN_LOCKED { return pool_ != nullptr && pool_->heap()->owns(address); }

  darn_gauges& pages() DARN_LOCKED { return budget_.stats().reserved_bytes; }
  Usage usage() const DARN_LOCKED;

  // Call it for each block that the pool has served. If it returns true, the caller must call announce() once
  // it holds no lock, because naming the call site calls the program.
  bool note_block() DARN_LOCKED;
  void announce(std::size_t size) const;

  // Warns of blocks that stay on the host. While it returns true, every request must call it, so no arena may
  // become warm.
  bool watch() DARN_LOCKED { return stay_ && follow_stay(); }

  // The sentences of an out-of-memory message about overflow; empty if overflow is off and would not have
  // helped. `obstacle` names the kind of the request if that cannot overflow, and `refusal` says why the pool
  // has refused it.
  std::string explain(std::size_t requested, const char* obstacle, const std::string& refusal) DARN_LOCKED;

 private:
  // A time during which a noticeable amount has been live on the host without a break.
  struct Stay {
    Clock::time_point start;
    int ended_steps = 0;
  };

  bool follow_stay() DARN_LOCKED;
  std::string offer(std::size_t requested) const DARN_LOCKED;
  void turn_off(const std::string& why) DARN_LOCKED;

  DeviceLock& lock_;
  PoolTable& pools_;
  WarmPath& warm_;
  const Settings& settings_;
  const std::size_t card_bytes_;
  const HostShare share_;
  PageStore store_;
  Budget budget_;
  const MemoryServices services_;

  std::size_t limit_ DARN_DEVICE_STATE = 0;
  std::string unavailable_ DARN_DEVICE_STATE;  // why, once the setting has asked in vain
  Pool* pool_ DARN_DEVICE_STATE = nullptr;
  std::atomic<bool> was_used_{false};
  std::optional<Stay> stay_ DARN_DEVICE_STATE;
  bool has_warned_ DARN_DEVICE_STATE = false;
};

}  // namespace darn::core
