#include "base/lock.hpp"

#include <thread>

namespace darn::core {

using namespace std::chrono_literals;

void SpinLock::lock_contended() {
  constexpr int kSpins = 128;
  const Clock::time_point start = Clock::now();
  for (;;) {
    for (int i = 0; i < kSpins; ++i) {
      if (!held_.load(std::memory_order_relaxed) && !held_.exchange(true, std::memory_order_acquire)) return;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
    back_off(Clock::now() - start);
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
