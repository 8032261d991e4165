#pragma once

#include <memory>
#include <vector>

#include "allocator/block_ledger.hpp"
#include "allocator/destination.hpp"
#include "allocator/pool_table.hpp"
#include "base/system.hpp"

namespace darn::core {

// A caller's rule for sending requests to a pool. Its destructor calls the caller's `destroy`, so it must run
// with no lock held.
struct Route {
  Route(darn_pool_id pool_id, const darn_route& callers_rule) : pool(pool_id), rule(callers_rule) {}
  ~Route() {
    if (rule.destroy != nullptr) rule.destroy(rule.user);
  }
  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;

  bool has_filter() const { return rule.accepts != nullptr; }

  const darn_pool_id pool;
  const darn_route rule;
  const std::uint64_t thread = thread_serial();
};

// Chooses the pool of each request of one device, and follows the captures that requests are part of.
class Router {
 public:
  Router(DeviceLock& lock, PoolTable& pools, BlockLedger& ledger, WarmPath& warm, LiveGraphs& graphs,
         Timeline& timeline, Tags& tags, Scopes& scopes)
      : lock_(lock),
        pools_(pools),
        ledger_(ledger),
        warm_(warm),
        graphs_(graphs),
        timeline_(timeline),
        tags_(tags),
        scopes_(scopes) {}

  // These take the device lock.
  Status begin_route(std::shared_ptr<const Route> route);
  Status end_route(darn_pool_id id);
  void announce_capture();
  Result<GraphLease> graph_capturing_on(StreamHandle handle);  // which must be capturing

  // For a capture that the tap reports: the first two come before it begins, and the third just after.
  void take_last_fence(StreamHandle handle);
  void prepare_for_capture();
  Status follow_new_capture(StreamHandle handle);

  // It calls the routes' filters, so no lock may be held. It needs no device lock, so a tag or a route does
  // not make requests wait for each other.
  Destination choose(StreamHandle stream) { return scopes_.may_divert() ? look_up(stream) : Destination{}; }

  // enter() returns the request's pool, gives it the request's tag, and counts the request as under way.
  // leave() must follow. If the request has failed, leave() restores the pool's tag, and may erase a pool
  // that has never served a request.
  Result<Pool*> enter(const Destination& destination) DARN_LOCKED;
  void leave(const Call& call, Pool& pool, const Tag* tag, bool served) DARN_LOCKED;

  // Returns the stream as `captured` if it is in a capture that has no route.
  Result<Stream> notice_capture(const Destination& destination, const Stream& stream) DARN_LOCKED;

  void drop_failed_captures(const Call& call) DARN_LOCKED;

 private:
  using Routes = std::vector<std::shared_ptr<const Route>>;  // newest first

  Destination look_up(StreamHandle stream);
  bool has_failed(const Route& route) const;
  std::shared_ptr<const Routes> routes();
  void set_routes(const Call& call, Routes routes) DARN_LOCKED;
  void drop_route(const Call& call, const std::shared_ptr<const Route>& route) DARN_LOCKED;
  bool add_graph_of(const Stream& captured) DARN_LOCKED;
  void add_graph(const GraphLease& graph) DARN_LOCKED;
  Pool& routed_pool(const Destination& destination) DARN_LOCKED;

  DeviceLock& lock_;
  PoolTable& pools_;
  BlockLedger& ledger_;
  WarmPath& warm_;
  LiveGraphs& graphs_;
  Timeline& timeline_;
  Tags& tags_;
  Scopes& scopes_;

  // A list never changes once it is stored here, so a copy of the pointer can be read with no lock.
  SpinLock routes_lock_{Rank::kLeaf};
  std::shared_ptr<const Routes> routes_ DARN_GUARDED_BY(routes_lock_) = std::make_shared<const Routes>();

  // The pools whose route drop_failed_captures() has ended. The caller may still call end_route() for them,
  // which must succeed.
  std::vector<PoolKey> failed_ DARN_DEVICE_STATE;
};

}  // namespace darn::core
