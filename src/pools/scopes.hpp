#pragma once

#include <atomic>
#include <cstdint>

#include "base/result.hpp"

namespace darn::core {

// Counts a process's open tags, routes and plain scopes, so that a request can tell at once that none of them
// concerns it. Thread-safe.
class Scopes {
 public:
  // Whether this thread's request may belong elsewhere than in the default pool.
  bool may_divert() const {
    const std::uint64_t open = open_.load(std::memory_order_relaxed);
    return open != 0 && (open >= kFilter || this_thread_has_one());
  }

  // A tag, or a route without a filter, concerns only the thread that begins it, so each thread counts its
  // own. Any thread may end a route. If another thread ends it, the count of the thread that began it stays
  // too high. That is harmless: may_divert() can then return true needlessly, which costs a lookup in the
  // Router.
  void begin_for_thread();
  void end_for_thread(bool on_that_thread);

  // Between the first two, the thread's requests get plain blocks. They nest.
  void begin_plain();
  Status end_plain();
  bool wants_plain() const;

  // A filter must see the requests of every thread.
  void begin_filter() { open_ += kFilter; }
  void end_filter() { open_ -= kFilter; }

 private:
  static constexpr std::uint64_t kFilter = std::uint64_t{1} << 32;
  static bool this_thread_has_one();

  std::atomic<std::uint64_t> open_{0};
};

}  // namespace darn::core
