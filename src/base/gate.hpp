#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>

#include "base/lock.hpp"
#include "base/result.hpp"

namespace darn::core {

// Implements darn_hold_driver(). A thread needs a Pass to take memory from the driver or give it back, and
// between hold() and resume() no other thread gets one. Passes and holds both nest. A thread that waits here
// must hold no lock that the holder may need.
class Gate {
 public:
  class Pass {
   public:
    explicit Pass(Gate& gate);  // waits
    Pass(Gate& gate, std::try_to_lock_t /*tag*/) : gate_(gate.try_enter() ? &gate : nullptr) {}
    ~Pass();
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;

    explicit operator bool() const { return gate_ != nullptr; }

   private:
    Gate* gate_;
  };

  void hold();  // waits for the passes of other threads
  Status resume();
  bool is_held() const { return holder_ != kNobody; }  // by any thread

 private:
  static constexpr std::uint64_t kNobody = ~std::uint64_t{0};

  bool try_enter();
  void leave();

  std::atomic<int> passing_threads_{0};
  std::atomic<std::uint64_t> holder_{kNobody};  // a thread_serial()
  Mutex mutex_{Rank::kLeaf};
  std::condition_variable_any changed_;
  int holds_ DARN_GUARDED_BY(mutex_) = 0;
};

}  // namespace darn::core
