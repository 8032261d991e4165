// Objects that make one call of darn's when they are created, and its counterpart when they go.
#pragma once

#include <functional>
#include <utility>

#include "darn/darn.hpp"

namespace darn {

class [[nodiscard]] Scope {
 public:
  explicit Scope(std::function<void()> end) : end_(std::move(end)) {}
  Scope(Scope&& other) noexcept { end_.swap(other.end_); }
  Scope& operator=(Scope&& other) noexcept {
    Scope(std::move(other)).end_.swap(end_);
    return *this;
  }
  ~Scope() {
    if (end_) end_();
  }

 private:
  std::function<void()> end_;
};

// The scope must end before the stream is destroyed.
DARN_RESOLVES inline Scope vouch(Device device, Stream stream, darn_vouch promise = DARN_VOUCH_ALIVE) {
  device.vouch_stream(stream, promise);
  return Scope([=] { darn_retire_stream(device.ordinal(), stream); });
}

// For a capture that allocates nothing.
inline Scope announce_capture(Device device) {
  device.begin_capture();
  return Scope([=] { darn_end_capture(device.ordinal()); });
}

// See darn_hold_driver(). The scope must end on the thread that began it.
inline Scope hold_driver() {
  detail::check(darn_hold_driver());
  return Scope(darn_resume_driver);
}

// See darn_begin_tag(). The scope must end on the thread that began it.
inline Scope tag(const char* name) {
  detail::check(darn_begin_tag(name));
  return Scope(darn_end_tag);
}

// See darn_begin_plain(). The scope must end on the thread that began it.
inline Scope plain() {
  detail::check(darn_begin_plain());
  return Scope(darn_end_plain);
}

// One use of a new pool. Its blocks may outlive this object; graphs that were captured into it may not.
class Pool {
 public:
  explicit Pool(Device device) : Pool(device, device.create_pool()) {}
  Pool(Device device, const darn_backing& backing) : Pool(device, device.create_pool(backing)) {}
  Pool(Device device, darn_strategy strategy) : Pool(device) { device.set_strategy(strategy, id_); }

  PoolId id() const noexcept { return id_; }

  // This thread's requests go to the pool while the scope lasts.
  Scope use() const { return route({}); }

  // The same for a capture on `stream`, which must begin and end inside the scope.
  DARN_RESOLVES Scope capture(Stream stream) const {
    darn_route rule{};
    rule.for_capture = 1;
    rule.capture_stream = detail::resolve(stream);
    return route(rule);
  }

 private:
  Pool(Device device, PoolId id)
      : device_(device), id_(id), use_([=] { darn_release_pool(device.ordinal(), id); }) {}

  Scope route(const darn_route& rule) const {
    device_.begin_route(id_, rule);
    return Scope([device = device_, id = id_] { darn_end_route(device.ordinal(), id); });
  }

  Device device_;
  PoolId id_;
  Scope use_;
};

}  // namespace darn
