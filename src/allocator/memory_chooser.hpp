#pragma once

#include <list>
#include <string>

#include "allocator/destination.hpp"
#include "allocator/pool_table.hpp"
#include "allocator/settings.hpp"
#include "allocator/warm_path.hpp"

namespace darn::core {

// Chooses the kind of memory and the strategy that serve a pool's request, and creates that memory if it is
// new. It is the one place that asks "heap or segments".
class MemoryChooser {
 public:
  MemoryChooser(DeviceLock& lock, PoolTable& pools, WarmPath& warm, const MemoryServices& services,
                PageStore& store, const Settings& settings)
      : lock_(lock), pools_(pools), warm_(warm), services_(services), store_(store), settings_(settings) {}

  // A request that asks for a plain block, or that the PlainRule covers, gets plain segments although its
  // pool has a heap. A tagged pool keeps using its heap, because only pages can sleep.
  Result<PoolMemory*> memory_for(Call& call, Pool& pool, const Destination& destination) DARN_LOCKED;

  // Without a pool, it says what the request asks for. With one, it says what the request gets there.
  bool is_plain(const Destination& destination, const Pool* pool = nullptr) const DARN_LOCKED {
    if (pool != nullptr && (pool->tag != nullptr || is_overflow(pool->id))) return false;
    return destination.plain || plain_.blocks || (plain_.graphs && destination.for_capture);
  }

  // These take the device lock.
  Status set_strategy(darn_pool_id id, darn_strategy strategy);
  void set_plain(PlainRule rule);

  // The default pool's strategy, and why it was chosen. Call them only once that pool has memory. The text
  // stays valid for as long as the device exists.
  darn_strategy default_strategy() const DARN_LOCKED { return default_strategy_; }
  const char* reason() const DARN_LOCKED { return reasons_.back().c_str(); }

 private:
  Status attach_usual_memory(Call& call, Pool& pool) DARN_LOCKED;
  Result<std::unique_ptr<HeapMemory>> create_heap(Call& call, Pool& pool) DARN_LOCKED;
  void attach_segments(Pool& pool, darn_strategy strategy) DARN_LOCKED;

  DeviceLock& lock_;
  PoolTable& pools_;
  WarmPath& warm_;
  const MemoryServices services_;
  PageStore& store_;
  const Settings& settings_;
  PlainRule plain_ DARN_DEVICE_STATE = settings_.plain;
  darn_strategy default_strategy_ DARN_DEVICE_STATE = DARN_STRATEGY_STITCH;
  std::list<std::string> reasons_ DARN_DEVICE_STATE;  // the last is in force; callers may hold earlier ones
};

}  // namespace darn::core
