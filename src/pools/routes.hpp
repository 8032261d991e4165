#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "base/system.hpp"
#include "pools/pool.hpp"

namespace darn::core {

// A caller's rule for sending requests to a pool. Its destructor calls the caller.
struct Route {
  Route(darn_pool_id pool_id, const darn_route& callers_rule) : pool(pool_id), rule(callers_rule) {}
  ~Route() {
    if (rule.destroy != nullptr) rule.destroy(rule.user);
  }
  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;

  bool accepts(StreamHandle stream) const {
    if (rule.accepts == nullptr) return thread == thread_serial();
    return stream != StreamHandle::kAny &&
           rule.accepts(rule.user, to_pointer(static_cast<Address>(stream))) != 0;
  }

  const darn_pool_id pool;
  const darn_route rule;
  const std::uint64_t thread = thread_serial();
};

// The routes of one device, newest first. The device lock guards it; a list that it has handed out never
// changes, so that can be read without the lock.
class Routes {
 public:
  using List = std::vector<std::shared_ptr<const Route>>;

  bool empty() const { return list_->empty(); }
  std::shared_ptr<const List> list() const { return list_; }

  std::shared_ptr<const Route> find(darn_pool_id pool) const {
    const auto found =
        std::ranges::find(*list_, key_of(pool), [](const auto& route) { return key_of(route->pool); });
    return found == list_->end() ? nullptr : *found;
  }

  void add(std::shared_ptr<const Route> route) {
    forget_failed(route->pool);
    List changed{std::move(route)};
    changed.insert(changed.end(), list_->begin(), list_->end());
    list_ = std::make_shared<const List>(std::move(changed));
  }

  void remove(const std::shared_ptr<const Route>& route) {
    List changed = *list_;
    std::erase(changed, route);
    list_ = std::make_shared<const List>(std::move(changed));
  }

  // Pools whose route ended by itself, and which the caller may yet try to end.
  void note_failed(darn_pool_id pool) { failed_.push_back(key_of(pool)); }
  bool forget_failed(darn_pool_id pool) { return std::erase(failed_, key_of(pool)) > 0; }

 private:
  std::shared_ptr<const List> list_ = std::make_shared<const List>();
  std::vector<PoolKey> failed_;
};

}  // namespace darn::core
