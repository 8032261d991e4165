#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "base/lock.hpp"
#include "observe/account.hpp"
#include "pools/pool.hpp"

namespace darn::core {

// Decides when a stream takes over other streams' idle memory, and how long the host may wait for that. See
// Note [Hand-over needs a fence] for what makes it safe. The device lock guards it, and is released during
// waits.
//
// A wait that succeeds has drained the device, which costs overlap. So waits draw on an allowance that
// refills at 1% of wall time: a program whose streams really run side by side soon grows instead, and then
// stops missing.
class HandOver {
 public:
  // `allowance` is the most that can be saved up.
  HandOver(Timeline& timeline, Account& account, Clock::duration allowance)
      : timeline_(timeline), account_(account), most_allowance_(allowance), allowance_(allowance) {}

  // For a stream's first request after it was swept. Its own work would delay a later fence, so this is the
  // time to take one.
  void resume(Lock& lock, Arena& arena);

  // For a request that would otherwise grow the pool. Returns whether the commons gained anything.
  bool collect(Lock& lock, Arena& arena, std::size_t shortfall);

  // For a request that frees behind the next fence could serve. `done` says whether they have finished.
  bool await_fence(Lock& lock, std::size_t stake, const std::function<bool()>& done);

 private:
  struct Donor {
    Stream stream;
    std::size_t bytes = 0;  // counted only up to what the caller wants
    Epoch needs = kClean;   // frees its largest hole
  };

  static std::vector<Donor> find_donors(const Arena& taker, std::size_t wanted);
  bool sweep(Pool& pool, const Arena* spared);
  template <typename Done>
  bool wait(Lock& lock, const std::vector<Donor>& donors, Clock::duration wish, const Done& done);

  Timeline& timeline_;
  Account& account_;
  const Clock::duration most_allowance_;
  Clock::duration allowance_;
  Clock::time_point refilled_ = Clock::now();
};

}  // namespace darn::core
