#include "allocator/pool_table.hpp"

#include "base/text.hpp"

namespace darn::core {

Status check_private(darn_pool_id id) {
  if (is_private(id)) return {};
  return {DARN_INVALID_ARGUMENT,
          concat(name_of(id), is_default(id) ? " is the default pool" : " is one of darn's own",
                 "; choose another id")};
}

PoolTable::PoolTable(DeviceLock& lock) : lock_(lock) {
  pools_.try_emplace({}, darn_pool_id{}).first->second.use_count = 1;
}

Result<Pool*> PoolTable::find_private(darn_pool_id id) {
  DARN_TRY(check_private(id));
  if (const auto found = pools_.find(key_of(id)); found != pools_.end()) return &found->second;
  return Status(DARN_INVALID_ARGUMENT,
                concat("there is no ", name_of(id), " on device ", lock_.events.device()));
}

Status PoolTable::retain(darn_pool_id id, std::shared_ptr<const darn_backing> backing) {
  DARN_TRY(check_private(id));
  const Call call(lock_);
  const bool is_new = !pools_.contains(key_of(id));
  Pool& pool = find_or_add(id);
  if (is_new) pool.backing = std::move(backing);
  ++pool.use_count;
  return {};
}

Status PoolTable::drop_use(darn_pool_id id) {
  const Call call(lock_);
  DARN_LET(pool, find_private(id));
  if (pool->use_count == 0)
    return {DARN_INVALID_STATE, concat(name_of(id), " is released more often than it was retained")};
  --pool->use_count;
  thaw_if_unused(call, *pool);
  return {};
}

// Unused pools are normally erased by the next trim. A pool that never allocated adds no memory pressure, so
// that trim may never come. It is erased now.
void PoolTable::thaw_if_unused(const Call& call, Pool& pool) {
  if (!pool.is_unused()) return;
  pool.thaw();
  if (!pool.has_memory()) erase_if_done(call, pool);
}

void PoolTable::erase_if_done(const Call& call, Pool& pool) {
  if (!pool.is_unused() || pool.holders > 0 || !pool.is_empty()) return;
  pool.detach_memories(call);
  call.events().drop(std::move(pool.backing));
  pools_.erase(key_of(pool.id));
}

Status PoolTable::set_flag(darn_pool_id id, darn_pool_flag flag, bool on) {
  const Call call(lock_);
  DARN_LET(pool, find_private(id));
  if (flag == DARN_POOL_LENDS) {
    pool->lends = on;
    return {};
  }
  if (flag != DARN_POOL_NO_SPLIT)
    return {DARN_INVALID_ARGUMENT, concat(static_cast<int>(flag), " is not a darn_pool_flag value")};
  if (pool->has_memory() || pool->requests > 0)
    return {DARN_INVALID_STATE, concat(name_of(id), " has allocated already, so its backing cannot change")};
  pool->no_split = on;
  return {};
}

std::vector<darn_pool_info> PoolTable::list() {
  const Call call(lock_);
  std::vector<darn_pool_info> infos;
  for (const auto& [key, pool] : pools_) {
    if (!is_default(pool.id) && !is_overflow(pool.id))
      infos.push_back(
          {sizeof(darn_pool_info), pool.id, pool.use_count + (pool.is_routed ? 1 : 0), pool.reserved});
  }
  return infos;
}

}  // namespace darn::core
