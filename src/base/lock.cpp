#include "base/lock.hpp"

#include <algorithm>
#include <thread>

namespace darn::core {

using namespace std::chrono_literals;

namespace {

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

// Each look takes the cache line from the holder, so a waiter looks ever less often.
void SpinLock::lock_contended() {
  constexpr int kFewestPauses = 8;
  constexpr int kMostPauses = 256;
  const Clock::time_point start = Clock::now();
  for (int pauses = kFewestPauses;; pauses = std::min(2 * pauses, kMostPauses)) {
    for (int i = 0; i < pauses; ++i) relax();
    if (!held_.load(std::memory_order_relaxed) && !held_.exchange(true, std::memory_order_acquire)) return;
    if (pauses == kMostPauses) back_off(Clock::now() - start);
  }
}

void back_off(Clock::duration waited) {
  if (waited < 500us) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(20us);
  }
}

}  // namespace darn::core
