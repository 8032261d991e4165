#pragma once

#include <functional>

#include "heap/heap.hpp"
#include "pools/pool_memory.hpp"

namespace darn::core {

// Note [Plan, call, commit]
//
// Creating, mapping and unmapping pages takes from microseconds to seconds, so no lock is held meanwhile.
// Each such step first claims what it works on, under the device lock. Growth claims addresses and a grant
// from the Budget. A stitch takes its pieces off the free lists. A release removes its pages from the heap
// and claims their addresses. The step then calls the driver, and takes the lock again to commit or to undo.
//
// Any number of growths and stitches can be under way in a heap, but only one release, which `turn_` records.
// That is because a page must not be released while another thread is still unmapping a view of it. For the
// same reason two heaps take turns with each other once a view of one has mapped pages of the other.

// Note [Sleeping without the lock]
//
// A step of sleeping or waking sets `turn_`, so that no release runs beside it. It then changes the page
// table and the views in place, without the device lock. That is safe because it changes only the state of
// each mapping, and no other thread reads that meanwhile: a sleeping tag refuses requests and exports, a trim
// skips the heap while `turn_` is set, and a new peer's access is granted after the step.

// A heap of pages, in which holes are stitched together before it grows.
class HeapMemory final : public PoolMemory {
 public:
  // One step of sleeping or waking. It adds the pages that it releases or creates to the vector.
  using SleepStep = std::function<Status(Heap&, PageStore&, std::vector<Range>& changed)>;

  HeapMemory(const MemoryServices& services, darn_pool_id pool, darn_gauges& reserved,
             std::unique_ptr<const Strategy> strategy, PageStore& store, Range addresses, ViewLimits limits,
             bool least_memory)
      : PoolMemory(services, pool, reserved, std::move(strategy), addresses.begin),
        store_(store),
        least_memory_(least_memory),
        heap_(addresses, limits) {}
  ~HeapMemory() override;  // it gives back everything, so the device must be idle or the heap empty

  Block* fit(Arena& arena, std::size_t requested) override DARN_LOCKED;
  Result<Placement> place(Call& call, Arena& arena, std::size_t requested) override DARN_LOCKED;
  Result<Block*> grow(Call& call, Arena& arena, std::size_t requested) override DARN_LOCKED;
  Result<Block*> lend(Call& call, Arena& arena, std::size_t requested) override DARN_LOCKED;
  void redate() override DARN_LOCKED;
  void await_releases(Call& call) override DARN_LOCKED;
  Status release_idle(Call& call, TrimScope scope) override DARN_LOCKED;

  bool owns(Address address) const override DARN_LOCKED;
  bool holds_idle_memory() const override DARN_LOCKED;
  std::size_t largest_request() const override DARN_LOCKED;
  Address find_start(Address address) const override DARN_LOCKED;
  Range base_of(const Block& block) const override { return block.range(); }
  void describe(const Block& first, darn_segment_info& segment, Context& context) const override DARN_LOCKED;
  void validate() const override DARN_LOCKED;

  // Adds the idle bytes that share their pages with blocks, so that no trim can release them, and the holes
  // that they lie in.
  void add_stranded(Zone zone, Space::SplitHoles& stranded) const DARN_LOCKED;

  // The whole view, or else the run of pages, that `address` lies in; empty if it is not all mapped.
  Range mapping_around(Address address) const DARN_LOCKED;
  auto pages_under(Range range) const DARN_LOCKED { return heap_.pages_under(range); }
  auto all_pages() const DARN_LOCKED { return heap_.pages().pages_in(heap_.pages().addresses()); }

  PageStore& store() const { return store_; }
  const ViewCache& views() const DARN_LOCKED { return heap_.views(); }
  using Eviction = void (ViewCache::*)(Epoch finished, Disposal&);
  void evict_views(Call& call, Eviction eviction = &ViewCache::evict_some) DARN_LOCKED;

  // These serve Note [Mixed blocks]. lack() is the part of `size` that neither the arena's holes, the commons
  // nor new pages can give. move_onto() moves a taken block to `offset` in a new view of `pages`, some of
  // which are `other`'s; after a failure the block is unchanged. The two heaps are partners from then on,
  // until leave_partner(), which must come before either is destroyed.
  std::size_t lack(const Call& call, Arena& arena, std::size_t size) DARN_LOCKED;
  void leave_partner() DARN_LOCKED;
  Result<Block*> move_onto(Call& call, Taken taken, std::vector<Page> pages, std::size_t offset,
                           HeapMemory& other) DARN_LOCKED;

  // Extends the device's present list of peers to everything that is mapped, or is being mapped.
  Status grant_access_again() DARN_LOCKED;

  std::size_t sleeping_bytes() const DARN_LOCKED { return sleeping_bytes_; }
  // await_releases() must come first.
  Status run_sleep_step(Call& call, bool waking, const SleepStep& step) DARN_LOCKED;
  void forget_backups() DARN_LOCKED { heap_.pages().forget_backups(); }

 private:
  enum class Turn : std::uint8_t { kFree, kRelease, kSleep };

  void prepare(Arena& arena) override DARN_LOCKED;
  View* view_containing(Address address) const override DARN_LOCKED {
    return heap_.views().containing(address);
  }
  Range releasable_part(const Space& space, const Block& hole) const override DARN_LOCKED;

  Turn turn() const DARN_LOCKED {
    return turn_ == Turn::kFree && partner_ != nullptr ? partner_->turn_ : turn_;
  }
  Status change_pages(Call& call, const std::function<Status()>& calls) DARN_LOCKED;
  Change change_of(Range pages, bool grew) const DARN_LOCKED;
  Growth choose_growth(std::size_t size, const Plan& plan, Effort effort) DARN_LOCKED;
  Effort least_effort(const Arena& arena) const DARN_LOCKED;
  void consider_sleeves(Arena& arena) DARN_REQUIRES(device_lock, arena.lock);
  Plan plan(Arena& arena, std::size_t size, Effort effort) DARN_LOCKED;
  template <typename Decide>
  Plan with_commons(Arena& arena, std::size_t size, Effort effort, Decide decide) DARN_LOCKED;
  Result<Block*> grow_small_zone(Call& call, Arena& arena, std::size_t size) DARN_LOCKED;
  Result<Block*> grow_by(Call& call, Arena& arena, std::size_t size, Growth growth,
                         Effort effort) DARN_LOCKED;
  Result<std::vector<Range>> claim_room(Arena& arena, Zone zone, std::size_t bytes) DARN_LOCKED;
  Result<std::vector<Range>> add_pages(Call& call, Arena& arena, Zone zone, Growth growth) DARN_LOCKED;
  Result<Address> map_in_view(Call& call, const View& view, std::span<const Page> pages) DARN_LOCKED;
  Result<Block*> commit(Call& call, Arena& arena, Plan plan, Address born) DARN_LOCKED;
  Result<Block*> commit(Call& call, Arena& arena, Plan plan) DARN_LOCKED {  // for a plan without growth
    return commit(call, arena, std::move(plan), arena.lane.top_end(heap_.pages()));
  }
  void undo_growth(Call& call, Arena& arena, const std::vector<Range>& grown, std::int64_t uses) DARN_LOCKED;
  void release(Call& call, const std::vector<Range>& wholes, Disposal disposal) DARN_LOCKED;
  Status grant_if_peers_changed(std::uint64_t peers_before, Range mapped) DARN_LOCKED;

  PageStore& store_;
  const bool least_memory_;
  Heap heap_ DARN_DEVICE_STATE;
  Turn turn_ DARN_DEVICE_STATE = Turn::kFree;
  HeapMemory* partner_ DARN_DEVICE_STATE = nullptr;  // the heap with which it has shared a view
  std::uint64_t peer_changes_ DARN_DEVICE_STATE = 0;
  std::size_t sleeping_bytes_ DARN_DEVICE_STATE = 0;
};

}  // namespace darn::core
