#pragma once

#include "allocator/pinned_allocator.hpp"
#include "allocator/reclaimer.hpp"

namespace darn::core {

// One device's part in each step of putting a tag to sleep, and of waking it; see Note [Tags]. Allocator runs
// each step on every device before it starts the next. The steps take the device lock, but call the driver
// without it.
class Sleeper {
 public:
  Sleeper(DeviceLock& lock, PoolTable& pools, Reclaimer& reclaimer, Exporter& exporter, WarmPath& warm,
          LiveGraphs& graphs, Budget& budget, Timeline& timeline)
      : lock_(lock),
        pools_(pools),
        reclaimer_(reclaimer),
        exporter_(exporter),
        warm_(warm),
        graphs_(graphs),
        budget_(budget),
        timeline_(timeline) {}

  void refuse_requests();
  Status prepare_sleep(const Tag& tag);
  Status back_up(Tag& tag, PinnedAllocator& pinned);
  Status unmap(const Tag& tag);
  void release(const Tag& tag);

  Status prepare_wake(const Tag& tag);
  Status map(const Tag& tag);
  void forget_backups(const Tag& tag);

 private:
  Status for_each_heap(const Tag& tag, bool waking, const HeapMemory::SleepStep& step);
  Status check_room(const Tag& tag) DARN_LOCKED;

  DeviceLock& lock_;
  PoolTable& pools_;
  Reclaimer& reclaimer_;
  Exporter& exporter_;
  WarmPath& warm_;
  LiveGraphs& graphs_;
  Budget& budget_;
  Timeline& timeline_;
};

}  // namespace darn::core
