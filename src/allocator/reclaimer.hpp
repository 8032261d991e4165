#pragma once

#include <functional>
#include <optional>

#include "allocator/router.hpp"
#include "ipc/importer.hpp"

namespace darn::core {

// Gives a device's idle memory back to the driver: when the program trims, when a strategy does not keep it,
// and when a request or another library has run out.
class Reclaimer {
 public:
  using ChoosePool = std::function<bool(const Pool&)>;

  Reclaimer(DeviceLock& lock, PoolTable& pools, Router& router, BlockLedger& ledger, WarmPath& warm,
            LiveGraphs& graphs, Timeline& timeline, Budget& budget, PageStore& store, Importer& importer,
            const Checker* checker)
      : lock_(lock),
        pools_(pools),
        router_(router),
        ledger_(ledger),
        warm_(warm),
        graphs_(graphs),
        timeline_(timeline),
        budget_(budget),
        store_(store),
        importer_(importer),
        checker_(checker) {}

  // Takes the device lock. Without an id, it trims the default pool, the overflow pool and unused pools.
  Status trim(std::optional<darn_pool_id> id = {});

  // Gives back the idle memory of the chosen pools. It waits for the device if they have any.
  Status trim_pools(Call& call, const ChoosePool& choose) DARN_LOCKED;

  // Gives idle memory back because the driver has refused `bytes` to another library. It takes the device
  // lock, and returns whether anything went back.
  bool make_room(std::size_t bytes, Clock::duration patience);

  // Waits for the device, finishes pending frees, and sweeps every pool. During a capture it cannot wait, and
  // sweeps only what has finished.
  Status drain(Call& call) DARN_LOCKED;

  // Tries to serve a request after the driver or the limit has refused to grow the pool. It reclaims memory
  // in stages, and retries the request after each. A request that `may_skip_waits` leaves out the stages that
  // wait for the device, unless they could find enough for it.
  Result<Taken> recover(Call& call, Arena& arena, std::size_t requested, bool may_skip_waits) DARN_LOCKED;

  // Runs after a block of `size` bytes has been freed in `arena`. It releases the idle segments that the
  // pool's strategy does not keep, which only `bins` and `none` have.
  void release_unwanted(Call& call, Arena& arena, std::size_t size) DARN_LOCKED;

  // Evicts views if the pool's ViewCache is over its limits. It runs before a request that may add a view.
  Status bound_views(Call& call, Pool& pool) DARN_LOCKED;

 private:
  bool has_memory_to_give(const Call& call, const ChoosePool& choose) DARN_LOCKED;
  void release_without_waiting(Call& call, const ChoosePool& choose, Clock::duration patience) DARN_LOCKED;
  Status release_pools(Call& call, const ChoosePool& choose, TrimScope scope = TrimScope::kAll) DARN_LOCKED;
  bool is_worth_waiting(const Call& call, Arena& arena, std::size_t requested) DARN_LOCKED;
  Result<Taken> grow_or_borrow(Call& call, Arena& arena, std::size_t requested) DARN_LOCKED;

  DeviceLock& lock_;
  PoolTable& pools_;
  Router& router_;
  BlockLedger& ledger_;
  WarmPath& warm_;
  LiveGraphs& graphs_;
  Timeline& timeline_;
  Budget& budget_;
  PageStore& store_;
  Importer& importer_;
  const Checker* const checker_;                          // null unless checking
  bool has_unwanted_segments_ DARN_DEVICE_STATE = false;  // in some pool
};

}  // namespace darn::core
