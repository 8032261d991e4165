#include "allocator/router.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace darn::core {

std::shared_ptr<const Router::Routes> Router::routes() {
  const Guard guard(routes_lock_);
  return routes_;
}

void Router::set_routes(const Call& call, Routes routes) {
  std::shared_ptr<const Routes> list = std::make_shared<const Routes>(std::move(routes));
  {
    const Guard guard(routes_lock_);
    routes_.swap(list);
  }
  call.events().drop(std::move(list));
}

// Announcing a capture waits for any device-wide wait that is under way, so it comes before the device lock.
Status Router::begin_route(std::shared_ptr<const Route> route) {
  DARN_TRY(check_private(route->pool));
  const bool for_capture = route->rule.for_capture != 0;
  if (for_capture) timeline_.begin_capture();
  const Call call(lock_);
  drop_failed_captures(call);
  Pool& pool = pools_.find_or_add(route->pool);
  if (pool.is_routed) {
    if (for_capture) timeline_.end_capture().ignore();
    return {DARN_INVALID_STATE,
            concat("already recording to mempool_id: ", name_of(pool.id), " has a route")};
  }
  pool.is_routed = true;
  if (for_capture) {
    pool.freeze();
    add_graph(pool.lease());
  }
  route->has_filter() ? scopes_.begin_filter() : scopes_.begin_for_thread();
  std::erase(failed_, key_of(pool.id));
  Routes changed = *routes();
  changed.insert(changed.begin(), std::move(route));
  set_routes(call, std::move(changed));
  return {};
}

Status Router::end_route(darn_pool_id id) {
  const Call call(lock_);
  const Routes list = *routes();
  const auto found =
      std::ranges::find(list, key_of(id), [](const auto& route) { return key_of(route->pool); });
  if (found != list.end()) {
    drop_route(call, *found);
  } else if (std::erase(failed_, key_of(id)) == 0) {
    return {DARN_INVALID_STATE,
            concat("not currently recording to mempool_id: ", name_of(id), " has no route")};
  }
  return {};
}

void Router::drop_route(const Call& call, const std::shared_ptr<const Route>& route) {
  Routes changed = *routes();
  std::erase(changed, route);
  set_routes(call, std::move(changed));
  route->has_filter() ? scopes_.end_filter() : scopes_.end_for_thread(route->thread == thread_serial());
  Pool& pool = pools_.find_or_add(route->pool);
  pool.is_routed = false;
  pools_.thaw_if_unused(call, pool);
  if (route->rule.for_capture == 0) return;
  timeline_.end_capture().ignore();
  // Called for its side effect: if this was the last capture, LiveGraphs stops counting any graph as being
  // captured.
  graphs_.being_captured();
  ledger_.finish_pending_frees(call);
}

// Whether `route` serves a capture that has failed. A framework may never end such a route, so darn must. The
// thread that began the route makes no call to darn between begin_route() and the start of the capture, or
// between the capture's end and end_route(). So if that thread calls while the stream is not capturing, the
// capture has failed. A route without a filter never counts as failed, because its caller may allocate in
// those gaps, and ends the route itself.
bool Router::has_failed(const Route& route) const {
  return route.rule.for_capture != 0 && route.has_filter() && route.thread == thread_serial() &&
         !timeline_.is_capturing(StreamHandle{to_address(route.rule.capture_stream)}).value_or(true);
}

void Router::drop_failed_captures(const Call& call) {
  for (const Routes list = *routes(); const std::shared_ptr<const Route>& route : list) {
    if (!has_failed(*route)) continue;
    failed_.push_back(key_of(route->pool));
    drop_route(call, route);
  }
}

Destination Router::look_up(StreamHandle stream) {
  const Tag* tag = tags_.current();
  const std::uint64_t thread = thread_serial();
  const Destination unrouted{.tag = tag, .plain = scopes_.wants_plain()};
  const auto along = [&](const Route& route) {
    return Destination{route.pool, route.rule.for_capture != 0, tag, unrouted.plain};
  };

  // Until a filter must be called, the list need not be copied.
  std::shared_ptr<const Routes> list;
  {
    const Guard guard(routes_lock_);
    const auto first = std::ranges::find_if(
        *routes_, [&](const auto& route) { return route->has_filter() || route->thread == thread; });
    if (first == routes_->end()) return unrouted;
    if (!(*first)->has_filter()) return along(**first);
    list = routes_;
  }
  // The filter of a failed capture may refer to a graph that its framework has destroyed.
  if (std::ranges::any_of(*list, [this](const auto& route) { return has_failed(*route); })) {
    drop_failed_captures(Call(lock_));
    list = routes();
  }
  // Both vendors have a second name for the default stream, which a filter must see as null.
  if (constexpr StreamHandle kLegacyStream{1}; stream == kLegacyStream) {
    if (const Result<Stream> known = timeline_.identify(stream); known.ok()) stream = known->handle;
  }
  for (const std::shared_ptr<const Route>& route : *list) {
    const darn_route& rule = route->rule;
    if (!route->has_filter() ? route->thread == thread
                             : stream != StreamHandle::kAny &&
                                   rule.accepts(rule.user, to_pointer(static_cast<Address>(stream))) != 0)
      return along(*route);
  }
  return unrouted;
}

// The route may have ended since it was chosen.
Pool& Router::routed_pool(const Destination& destination) {
  if (is_default(destination.routed_to)) return pools_.default_pool();
  const auto found = pools_.all().find(key_of(destination.routed_to));
  return found != pools_.all().end() && found->second.is_routed ? found->second : pools_.default_pool();
}

// See Note [Tags].
Result<Pool*> Router::enter(const Destination& destination) {
  Pool* pool = &routed_pool(destination);
  const Tag* tag = destination.tag;
  if (const Tag* owner = tag != nullptr ? tag : pool->tag; owner != nullptr && owner->asleep)
    return Status(DARN_INVALID_STATE,
                  concat("the tag ", quote(owner->name), " is asleep; wake it before allocating"));
  if (tag != nullptr) {
    if (is_default(pool->id)) pool = &pools_.find_or_add(tag->pool);
    if (pool->tag != tag && (!pool->is_empty() || pool->requests > 0)) {
      return Status(
          DARN_INVALID_STATE,
          concat(name_of(pool->id), " holds memory ",
                 pool->tag == nullptr ? "without a tag" : concat("of the tag ", quote(pool->tag->name)),
                 ", so it cannot serve the tag ", quote(tag->name),
                 "; give each tag's graphs a pool of their own"));
    }
    pool->tag = tag;
    ++pool->tagged_requests;
  }
  ++pool->requests;
  return pool;
}

void Router::leave(const Call& call, Pool& pool, const Tag* tag, bool served) {
  DARN_DCHECK(pool.requests > 0);
  --pool.requests;
  if (tag != nullptr) {
    if (served) pool.served_tag = tag;
    if (--pool.tagged_requests == 0) pool.tag = pool.served_tag;
  }
  pool.has_served = pool.has_served || served;
  if (pool.has_served || pool.holders > 0 || !pool.is_empty()) return;
  pool.detach_memories(call);
  pools_.erase_if_done(call, pool);
}

// Registers a graph whose capture has begun, and marks every live block as one that the graph may use. It
// cools the arenas because blocks that are allocated during the capture must be marked too, and only the slow
// path does that.
void Router::add_graph(const GraphLease& graph) {
  warm_.cool_all();
  ledger_.mark_live_blocks(graphs_.add(graph));
}

// A private pool that serves a request during an announced capture must be frozen. Only the slow path freezes
// pools, so this cools the arenas.
void Router::announce_capture() {
  timeline_.begin_capture();
  const Call call(lock_);
  warm_.cool_all();
}

// A program that only captures gives darn no other chance for a fence, without which no capture could reuse
// the memory of dead graphs. It gives none to start watching its stream either.
void Router::take_last_fence(StreamHandle handle) {
  timeline_.identify(handle).take_status().ignore();
  {
    const Call call(lock_);
    graphs_.forget_dead();
  }
  timeline_.is_idle();
}

// See Note [Watched streams].
void Router::prepare_for_capture() {
  const Call call(lock_);
  warm_.cool_all();
}

// An announced capture has a route, or else its program answers for its memory. Any other may use the blocks
// that are live now, even if it never calls darn.
Status Router::follow_new_capture(StreamHandle handle) {
  if (timeline_.capture_announced()) return {};
  DARN_LET(stream, timeline_.identify(handle));
  const Call call(lock_);
  DARN_LET(asked, timeline_.ask_about_capture(stream));
  if (asked.captured) add_graph_of(asked);
  return {};
}

// Returns whether the graph is new. If so, every pool is swept first. That is safe because a sweep moves only
// memory that a fence has passed. That memory was freed before the capture began, so the graph cannot use it.
bool Router::add_graph_of(const Stream& captured) {
  const GraphLease graph = timeline_.graph_of(captured);
  if (graphs_.contains(graph)) return false;
  graphs_.forget_dead();
  for (auto& [key, pool] : pools_.all()) pool.sweep(nullptr);
  add_graph(graph);
  return true;
}

// A capture that is new here began some time ago, so its graph may use what was freed since.
Result<Stream> Router::notice_capture(const Destination& destination, const Stream& stream) {
  if (destination.for_capture) return stream;
  DARN_LET(asked, timeline_.ask_about_capture(stream));
  if (asked.captured && add_graph_of(asked)) graphs_.keep_recent_frees();
  return asked;
}

// A stream that is vouched for without DARN_VOUCH_ALIVE_MAY_CAPTURE is not asked about its capture. If it
// also has no route, its graph is unknown, and this returns the default pool's lease, which never expires.
Result<GraphLease> Router::graph_capturing_on(StreamHandle handle) {
  const Destination destination = choose(handle);
  DARN_LET(stream, timeline_.identify(handle));
  const Call call(lock_);
  DARN_LET(asked, notice_capture(destination, stream));
  return asked.captured && !destination.for_capture ? timeline_.graph_of(asked)
                                                    : routed_pool(destination).lease();
}

}  // namespace darn::core
