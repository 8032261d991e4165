#pragma once

#include <map>
#include <memory>
#include <vector>

#include "pools/pool.hpp"

namespace darn::core {

// Owns the pools of one device, and counts their uses.
class PoolTable {
 public:
  explicit PoolTable(DeviceLock& lock);

  // These take the device lock.
  Status retain(darn_pool_id id, std::shared_ptr<const darn_backing> backing);
  Status drop_use(darn_pool_id id);
  Status set_flag(darn_pool_id id, darn_pool_flag flag, bool on);
  std::vector<darn_pool_info> list();  // all but the default pool and the overflow pool

  std::map<PoolKey, Pool>& all() DARN_LOCKED { return pools_; }  // the default pool is first
  Pool& default_pool() DARN_LOCKED { return pools_.begin()->second; }
  Pool& find_or_add(darn_pool_id id) DARN_LOCKED { return pools_.try_emplace(key_of(id), id).first->second; }
  Result<Pool*> find_private(darn_pool_id id) DARN_LOCKED;

  // Call it after a pool has lost a use or its route. If the pool is now unused, this thaws it, and may erase
  // it.
  void thaw_if_unused(const Call& call, Pool& pool) DARN_LOCKED;

  void erase_if_done(const Call& call, Pool& pool) DARN_LOCKED;  // if it is unused and empty

 private:
  DeviceLock& lock_;
  std::map<PoolKey, Pool> pools_ DARN_DEVICE_STATE;
};

// Refuses the ids of the default pool, the overflow pool and tags' pools, which callers cannot name.
Status check_private(darn_pool_id id);

}  // namespace darn::core
