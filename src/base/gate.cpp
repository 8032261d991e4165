#include "base/gate.hpp"

namespace darn::core {
namespace {

thread_local int own_passes = 0;

}  // namespace

Gate::Pass::Pass(Gate& gate) : gate_(&gate) {
  while (!gate.try_enter()) {
    std::unique_lock lock(gate.mutex_);
    gate.changed_.wait(lock, [&] { return gate.holder_ == std::thread::id(); });
  }
}

Gate::Pass::~Pass() {
  if (gate_ != nullptr) gate_->leave();
}

// Each side announces itself before it looks for the other, so at least one of them sees the other.
bool Gate::try_enter() {
  if (own_passes++ > 0) return true;
  ++passing_threads_;
  const std::thread::id holder = holder_;
  if (holder == std::thread::id() || holder == std::this_thread::get_id()) return true;
  leave();
  return false;
}

void Gate::leave() {
  if (--own_passes > 0) return;
  --passing_threads_;
  if (holder_ == std::thread::id()) return;
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void Gate::hold() {
  const std::thread::id self = std::this_thread::get_id();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return holds_ == 0 || holder_ == self; });
  ++holds_;
  holder_ = self;
  changed_.wait(lock, [&] { return passing_threads_ <= (own_passes > 0 ? 1 : 0); });
}

Status Gate::resume() {
  const std::lock_guard lock(mutex_);
  if (holder_ != std::this_thread::get_id())
    return {DARN_INVALID_STATE, "this thread is not holding the driver"};
  if (--holds_ == 0) holder_ = std::thread::id();
  changed_.notify_all();
  return {};
}

}  // namespace darn::core
