#include <memory>

#include "api/boundary.hpp"
#include "darn/darn.h"

using namespace darn::core;

struct darn_checkpoint {  // NOLINT(readability-identifier-naming)
  Checkpoint saved;
};

namespace {

Result<std::shared_ptr<const darn_backing>> adopt(const darn_backing* backing) {
  if (backing == nullptr) return std::shared_ptr<const darn_backing>();
  DARN_LET(copy, read(backing, "backing"));
  std::shared_ptr<const darn_backing> owned(new darn_backing(copy), [](const darn_backing* dropped) {
    if (dropped->destroy != nullptr) dropped->destroy(dropped->user);
    delete dropped;
  });
  if (copy.allocate != nullptr && copy.release != nullptr) return owned;
  return Status(DARN_INVALID_ARGUMENT, "a backing needs both `allocate` and `release`");
}

}  // namespace

darn_status darn_retain_pool(int device, darn_pool_id pool, const darn_backing* backing) noexcept {
  Result<std::shared_ptr<const darn_backing>> owned = adopt(backing);
  if (!owned.ok()) return conclude(owned.take_status());
  return with_device(device, [&](DeviceAllocator& target) { return target.pools.retain(pool, *owned); });
}

darn_status darn_create_pool(int device, const darn_backing* backing, darn_pool_id* pool) noexcept {
  static std::atomic<std::uint64_t> created{0};
  Result<std::shared_ptr<const darn_backing>> owned = adopt(backing);
  if (!owned.ok()) return conclude(owned.take_status());
  return with_device(device, [&](DeviceAllocator& target) -> Status {
    DARN_TRY(require(pool, "pool"));
    *pool = {UINT64_MAX, ++created};
    return target.pools.retain(*pool, *owned);
  });
}

darn_status darn_set_strategy(int device, darn_pool_id pool, darn_strategy strategy) noexcept {
  return with_device(device,
                     [&](DeviceAllocator& target) { return target.memories.set_strategy(pool, strategy); });
}

darn_status darn_release_pool(int device, darn_pool_id pool) noexcept {
  if (Process::is_forked_child()) return DARN_OK;
  return with_device(device, [&](DeviceAllocator& target) { return target.pools.drop_use(pool); });
}

darn_status darn_set_pool_flag(int device, darn_pool_id pool, darn_pool_flag flag, int on) noexcept {
  if (Process::is_forked_child()) return DARN_OK;
  return with_device(device,
                     [&](DeviceAllocator& target) { return target.pools.set_flag(pool, flag, on != 0); });
}

darn_status darn_trim_pool(int device, darn_pool_id pool) noexcept {
  if (Process::is_forked_child()) return DARN_OK;
  return with_used_device(device, [&](DeviceAllocator& target) { return target.reclaimer.trim(pool); });
}

darn_status darn_visit_pools(int device, void (*visit)(void*, const darn_pool_info*), void* user) noexcept {
  return with_used_device(device, [&](DeviceAllocator& target) -> Status {
    DARN_TRY(require(reinterpret_cast<const void*>(visit), "visit"));
    for (const darn_pool_info& info : target.pools.list()) visit(user, &info);
    return {};
  });
}

darn_status darn_begin_route(int device, darn_pool_id pool, const darn_route* route) noexcept {
  Result<darn_route> rule = read(route, "route");
  if (!rule.ok()) return conclude(rule.take_status());
  const auto owned = std::make_shared<const Route>(pool, *rule);
  return with_device(device, [&](DeviceAllocator& target) { return target.router.begin_route(owned); });
}

darn_status darn_end_route(int device, darn_pool_id pool) noexcept {
  return with_device(device, [&](DeviceAllocator& target) { return target.router.end_route(pool); });
}

darn_status darn_save_checkpoint(int device, darn_pool_id pool, darn_checkpoint** checkpoint) noexcept {
  return with_device(device, [&](DeviceAllocator& target) -> Status {
    DARN_TRY(require(checkpoint, "checkpoint"));
    DARN_LET(saved, save_checkpoint(target, pool));
    *checkpoint = new darn_checkpoint{std::move(saved)};  // NOLINT(bugprone-unhandled-exception-at-new)
    return {};
  });
}

darn_status darn_restore_checkpoint(const darn_checkpoint* checkpoint, void (*visit)(void*, void*, int),
                                    void* user) noexcept {
  if (checkpoint == nullptr) return conclude(require(checkpoint, "checkpoint"));
  return with_device(checkpoint->saved.device, [&](DeviceAllocator& target) -> Status {
    DARN_LET(restored, restore_checkpoint(target, checkpoint->saved));
    if (visit == nullptr) return {};
    for (const Address block : restored.freed) visit(user, to_pointer(block), 0);
    for (const Address block : restored.revived) visit(user, to_pointer(block), 1);
    return {};
  });
}

void darn_destroy_checkpoint(darn_checkpoint* checkpoint) noexcept { delete checkpoint; }

darn_status darn_begin_plain() noexcept {
  return with_allocator([](Allocator& allocator) {
    allocator.begin_plain();
    return Status();
  });
}

darn_status darn_end_plain() noexcept {
  if (Process::is_forked_child()) return DARN_OK;
  return with_allocator([](Allocator& allocator) { return allocator.end_plain(); });
}
