#include "pools/heap_memory.hpp"

#include <algorithm>

#include "pools/commons_loan.hpp"
#include "pools/pool.hpp"

namespace darn::core {
namespace {

// Sorts ranges, and joins those that touch.
std::vector<Range> joined(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  std::vector<Range> result;
  for (const Range range : ranges) {
    if (result.empty() || result.back().end != range.begin) result.push_back(range);
    result.back().end = range.end;
  }
  return result;
}

}  // namespace

HeapMemory::~HeapMemory() {
  Disposal disposal;
  heap_.views().clear(disposal);
  heap_.pages().remove(heap_.pages().addresses(), disposal);
  disposal.addresses.push_back(heap_.pages().addresses());
  store_.dispose(disposal);
}

// Runs driver calls that change how much memory is left, without the lock. A request that is about to fail
// waits for them.
Status HeapMemory::change_pages(Call& call, const std::function<Status()>& calls) {
  const std::uint64_t step = services_.budget.begin_step();
  Status status = unlocked(call, calls);
  services_.budget.end_step(step);
  return status;
}

Change HeapMemory::change_of(Range pages, bool grew) const {
  return {Holding::kPages, heap_.pages().zone_of(pages.begin) == Zone::kSmall, pages, grew};
}

void HeapMemory::prepare(Arena& arena) {
  const Guard guard(arena.lock);
  arena.recipes = &heap_.views().recipes();
  arena.starts = &heap_.starts();
}

Block* HeapMemory::fit(Arena& arena, std::size_t requested) {
  const Guard guard(arena.lock);
  return arena.fit(round_up(requested, kAlignment));
}

// Runs `decide` on the arena's space, with the commons lent to it.
template <typename Decide>
Plan HeapMemory::with_commons(Arena& arena, std::size_t size, Effort effort, Decide decide) DARN_UNCHECKED {
  const Guard guard(arena.lock);
  Space& space = *arena.space;
  CommonsLoan loan(commons_, space, size, effort);
  const Address end = heap_.pages().end();
  space.set_top(Zone::kLarge, arena.lane.top_end(heap_.pages()));
  Plan plan = decide(space);
  commons_.set_top(Zone::kLarge, end);
  loan.repay(plan.block);
  // A hole that touches the commons' top is part of the heap's top too, and so is used last.
  const Block* shared_top = commons_.top(Zone::kLarge);
  if (shared_top != nullptr && !arena.lane.is_open()) space.set_top(Zone::kLarge, shared_top->address);
  return plan;
}

// A graph's memory cannot be trimmed when the card fills up later, so it gets no slack.
Effort HeapMemory::least_effort(const Arena& arena) const {
  return least_memory_ || arena.pool->is_frozen() || arena.stream.captured ? Effort::kThrifty
                                                                           : Effort::kQuick;
}

// Nothing can use the end of a sleeve's last page, so an arena starts on sleeves only while a shortage seems
// far. Other pools have users who restore their blocks by address.
void HeapMemory::consider_sleeves(Arena& arena) {
  if (!arena.sleeves.would_help(heap_.pages(), arena.blocks)) return;
  if (is_default(pool_) && services_.budget.has_most_of_card(heap_.pages().bytes() / 8)) {
    arena.sleeves.start(heap_.pages(), heap_.stitch_budget().is_half_spent());
  } else {
    arena.sleeves.give_up();
  }
}

Plan HeapMemory::plan(Arena& arena, std::size_t size, Effort effort) {
  Guard guard(arena.lock);
  if (effort != Effort::kQuick && arena.sleeves.are_used()) arena.sleeves.give_up();
  if (!arena.sleeves.are_used()) arena.space->dissolve_spares();
  if (Block* block = arena.fit(size)) return {block};
  // The arena takes only the granules that the request needs. The rest stays in the commons for other
  // streams, so streams that run side by side each end up with what they use.
  const Zone zone = arena.mixes_zones ? Zone::kLarge : zone_for(size);
  Block* shared = arena.sleeves.are_for(size) ? nullptr : commons_.find(size, zone);
  if (shared == nullptr && effort == Effort::kUtmost) shared = commons_.find(size, Zone::kSmall);
  if (shared != nullptr) {
    const Range range = Range::sized(shared->address, round_up(size, kGranule));
    return {arena.space->take_front(commons_.move_to(*arena.space, shared, range), size)};
  }
  guard.unlock();
  if (zone == Zone::kSmall) return {.growth = kGranule, .zone = zone};
  return with_commons(arena, size, effort, [&](Space& space) DARN_REQUIRES(device_lock, arena.lock) {
    if (effort == Effort::kQuick) consider_sleeves(arena);
    if (arena.sleeves.are_for(size)) return arena.sleeves.plan(space, heap_.pages(), size);
    if (Block* hole = space.find(size, Zone::kLarge)) return Plan{space.take_front(hole, size)};
    const std::size_t holes =
        commons_.bytes() + space.bytes() - arena.tally.active_bytes() - space.idle_in_sleeves();
    const std::int64_t count = arena.tally.allocations();
    const auto requests = static_cast<std::size_t>(count - std::exchange(arena.planned_at_count, count));
    heap_.stitch_budget().note_request(requests, size, heap_.pages().bytes() - holes + size);
    return heap_.plan(space, size, effort);
  });
}

Result<Placement> HeapMemory::place(Call& call, Arena& arena, std::size_t requested) {
  Plan planned = plan(arena, round_up(requested, kAlignment), least_effort(arena));
  if (planned.block == nullptr) return Placement{.shortfall = planned.growth};
  DARN_LET(block, commit(call, arena, std::move(planned)));
  return Placement{block};
}

Result<Block*> HeapMemory::lend(Call& call, Arena& arena, std::size_t requested) {
  const std::size_t size = round_up(requested, kAlignment);
  Plan planned = plan(arena, size, Effort::kUtmost);
  if (planned.zone == Zone::kSmall) {
    Guard guard(arena.lock);
    arena.mixes_zones = true;
    guard.unlock();
    planned = plan(arena, size, Effort::kUtmost);
  }
  if (planned.block == nullptr) return nullptr;
  return commit(call, arena, std::move(planned));
}

std::size_t HeapMemory::lack(const Call& call, Arena& arena, std::size_t size) {
  const Plan planned = with_commons(arena, size, Effort::kUtmost, [&](Space& space) DARN_LOCKED {
    return Plan{.growth = size - plan_stitch(space, heap_.pages(), size, Effort::kUtmost).bytes};
  });
  return less(planned.growth, round_down(services_.budget.room(call.margin), kGranule));
}

void HeapMemory::leave_partner() {
  if (partner_ != nullptr) std::exchange(partner_, nullptr)->partner_ = nullptr;
}

// Each such view is evicted as soon as possible, because no other block can use it.
Result<Block*> HeapMemory::move_onto(Call& call, Taken taken, std::vector<Page> pages, std::size_t offset,
                                     HeapMemory& other) {
  partner_ = &other;
  other.partner_ = this;
  evict_views(call, &ViewCache::evict_partial);
  PlannedView planned{std::make_unique<View>(), std::move(pages)};
  for (const Page& page : planned.pages) planned.view->addresses.end += page.home.size();
  DARN_LET(base, map_in_view(call, *planned.view, planned.pages));
  const Guard guard(taken.arena->lock);
  return heap_.views().add_for_one(*taken.arena->space, taken.block, std::move(planned), base, offset,
                                   services_.timeline.now());
}

// Each round makes more effort than the one before, and is skipped if it asks for no less than was refused.
Result<Block*> HeapMemory::grow(Call& call, Arena& arena, std::size_t requested) {
  const std::size_t size = round_up(requested, kAlignment);
  Result<Block*> block = nullptr;
  std::size_t refused = SIZE_MAX;
  for (const Effort effort : {Effort::kQuick, Effort::kThrifty, Effort::kUtmost}) {
    if (effort < least_effort(arena)) continue;
    Plan planned = plan(arena, size, effort);
    if (planned.block != nullptr) return commit(call, arena, std::move(planned));
    if (planned.zone == Zone::kSmall) return grow_small_zone(call, arena, size);
    if (planned.growth >= refused || (planned.is_optional && !services_.budget.has_room(planned.growth)))
      continue;
    const Growth growth = choose_growth(size, planned, effort);
    block = grow_by(call, arena, size, growth, effort);
    if (block.code() != DARN_OUT_OF_MEMORY) break;
    refused = growth.bytes;
  }
  return block;
}

// Large pages cannot be cut up again when memory runs short, so a heap takes them only while that seems far.
Growth HeapMemory::choose_growth(std::size_t size, const Plan& plan, Effort effort) {
  const std::size_t bytes = plan.growth;
  if (plan.page_size != 0) return {bytes, plan.page_size};
  const Growth thrifty = heap_.page_sizes().thrifty(size, bytes);
  const Growth quick = effort == Effort::kQuick ? heap_.page_sizes().quick(size, bytes) : thrifty;
  return quick == thrifty || services_.budget.has_most_of_card(quick.bytes) ? quick : thrifty;
}

Result<Block*> HeapMemory::grow_small_zone(Call& call, Arena& arena, std::size_t size) {
  DARN_LET(added, add_pages(call, arena, Zone::kSmall, {kGranule, kGranule}));
  const Guard guard(arena.lock);
  arena.space->set_top(Zone::kSmall, added.front().end);
  return arena.space->take_front(arena.space->add(added.front(), kClean, Zone::kSmall), size);
}

// One round is not always enough. New pages can change which partial pages a stitch may use, and other
// threads may take holes that the plan has counted on.
Result<Block*> HeapMemory::grow_by(Call& call, Arena& arena, std::size_t size, Growth growth, Effort effort) {
  const Address born = arena.lane.top_end(heap_.pages());
  Guard guard(arena.lock);
  const std::int64_t uses = arena.uses();
  guard.unlock();
  std::vector<Range> grown;
  Result<Block*> block = nullptr;
  while (block.ok() && *block == nullptr) {
    Result<std::vector<Range>> added = add_pages(call, arena, Zone::kLarge, growth);
    if (!added.ok()) {
      block = added.take_status();
      break;
    }
    Plan planned =
        with_commons(arena, size, effort, [&](Space& space) DARN_REQUIRES(device_lock, arena.lock) {
          for (const Range range : *added) space.add(grown.emplace_back(range), kClean, Zone::kLarge);
          return arena.sleeves.are_for(size) ? arena.sleeves.plan(space, heap_.pages(), size)
                                             : heap_.plan_from_holes(space, size, effort);
        });
    growth = choose_growth(size, planned, Effort::kThrifty);
    if (planned.block != nullptr) block = commit(call, arena, std::move(planned), born);
  }
  if (!block.ok()) undo_growth(call, arena, grown, uses);
  return block;
}

// Only the default pool's heap has addresses to spare for lanes.
Result<std::vector<Range>> HeapMemory::claim_room(Arena& arena, Zone zone, std::size_t bytes) {
  if (zone == Zone::kLarge && is_default(pool_)) {
    const Guard guard(arena.lock);
    if (const Range room = arena.lane.choose_room(heap_.pages(), bytes, arena.space->bytes());
        !room.empty()) {
      heap_.pages().claim(room);
      return std::vector{room};
    }
  }
  return heap_.pages().claim_room(zone, bytes);
}

// The caller must add the ranges to a space before it releases the lock.
Result<std::vector<Range>> HeapMemory::add_pages(Call& call, Arena& arena, Zone zone, Growth growth) {
  DARN_TRY(services_.budget.check(growth.bytes, call.margin));
  DARN_LET(room, claim_room(arena, zone, growth.bytes));
  services_.budget.grant(growth.bytes);
  const std::uint64_t peers = peer_changes_;
  std::vector<Page> pages;
  Status status = change_pages(call, [&]() -> Status {
    for (const Range range : room) {
      DARN_LET(created, store_.create(range, growth.page_size));
      pages.insert(pages.end(), created.begin(), created.end());
    }
    return {};
  });
  for (const Range range : room) {
    if (status.ok()) status = grant_if_peers_changed(peers, range);
  }
  if (!status.ok()) {
    Disposal disposal;
    for (const Page& page : pages) {
      disposal.mappings.push_back(page.home);
      disposal.pages.push_back(page.handle);
    }
    unlocked(call, [&] { store_.dispose(disposal); });
  }
  services_.budget.end_grant(growth.bytes);
  for (const Range range : room) heap_.pages().end_claim(range);
  DARN_TRY(std::move(status));
  heap_.pages().add(pages);
  heap_.page_sizes().grew(growth.bytes);
  if (zone == Zone::kLarge) arena.lane.grew_to(room.back().end);
  for (const Range range : room) charge(call, change_of(range, true), arena.stream.handle);
  return room;
}

// Maps `pages` side by side in `view`, which is new if its addresses still count from 0, and returns where
// they start. After a failure nothing of them is mapped.
Result<Address> HeapMemory::map_in_view(Call& call, const View& view, std::span<const Page> pages) {
  const bool is_new = view.addresses.begin == 0;
  const Address sleeve_end = view.mapped().end;
  const std::uint64_t peers = peer_changes_;
  const auto map = [&]() -> Result<Address> {
    if (is_new) return store_.map_view(pages, view.addresses.size());
    DARN_TRY(store_.lengthen_view(sleeve_end, pages));
    return sleeve_end;
  };
  DARN_LET(start, unlocked(call, map));
  Disposal disposal;
  Address end = start;
  for (const Page& page : pages)
    end = disposal.mappings.emplace_back(Range::sized(end, page.home.size())).end;
  Status status = grant_if_peers_changed(peers, {start, end});
  if (status.ok()) return start;
  if (is_new) disposal.addresses.push_back(Range::sized(start, view.addresses.size()));
  unlocked(call, [&] { store_.dispose(disposal); });
  return status;
}

// Maps the plan's pages, if it has any. After a failure the pieces are holes again.
Result<Block*> HeapMemory::commit(Call& call, Arena& arena, Plan plan, Address born) {
  Block* block = plan.block;
  if (const std::size_t mappings = plan.unmapped.pages.size(); mappings > 0) {
    Result<Address> start = map_in_view(call, *block->view, plan.unmapped.pages);
    const Guard guard(arena.lock);
    if (!start.ok()) {
      Epoch freed_in = kClean;
      for (const Block* piece = block->pieces; piece != nullptr; piece = piece->next)
        freed_in = std::max(freed_in, piece->freed_in);
      arena.space->dissolve(block, freed_in);
      return start.take_status();
    }
    arena.sleeves.note_mappings(mappings);
    heap_.stitch_budget().spend(mappings);
    if (plan.unmapped.view == nullptr) {
      heap_.views().lengthen(*block->view, plan.unmapped.pages);
    } else {
      heap_.views().add(std::move(plan.unmapped), *start, *block, born);
    }
  }
  if (block->view != nullptr) ++call.events().counters().stitches;
  return block;
}

// Releases the pages that grow_by() has added for a request that then failed. If another thread has allocated
// from the arena meanwhile, work may be using those pages, so they stay as idle memory.
void HeapMemory::undo_growth(Call& call, Arena& arena, const std::vector<Range>& grown, std::int64_t uses) {
  if (grown.empty()) return;
  await_releases(call);
  std::vector<Range> unused;
  {
    const Guard guard(arena.lock);
    for (const Range range : grown) {
      if (arena.uses() != uses || !arena.space->is_in_large_hole(range) ||
          heap_.pages().whole_pages(range) != range)
        continue;
      arena.space->cut(arena.space->hole_containing(range.begin), unused.emplace_back(range));
    }
  }
  release(call, unused, {});
}

Status HeapMemory::grant_if_peers_changed(std::uint64_t peers_before, Range mapped) {
  return peer_changes_ == peers_before ? Status() : store_.device().grant_access(mapped);
}

Status HeapMemory::grant_access_again() {
  ++peer_changes_;
  if (turn_ == Turn::kSleep) return {};
  DARN_TRY(heap_.pages().grant_access_again(store_.device()));
  return heap_.views().grant_access_again(store_.device());
}

void HeapMemory::redate() {
  PoolMemory::redate();
  heap_.views().redate(services_.timeline.now());
}

void HeapMemory::await_releases(Call& call) {
  poll_for(call, Clock::duration::max(), [this]() DARN_LOCKED { return turn() != Turn::kRelease; });
}

// Gives pages back to the driver. `wholes` are ranges of whole pages that the caller has already cut out of
// their spaces. `disposal` may already hold evicted views, which are unmapped in the same step.
void HeapMemory::release(Call& call, const std::vector<Range>& wholes, Disposal disposal) {
  DARN_DCHECK(turn() == Turn::kFree);
  std::vector<Range> reserved;
  for (const Range whole : wholes) {
    heap_.views().remove_aliases(whole, disposal);
    if (partner_ != nullptr) partner_->heap_.views().remove_aliases(whole, disposal);
    heap_.pages().claim(whole);
    for (const Page& page : heap_.pages().remove(whole, disposal)) {
      if (page.state != Page::State::kReleased) {
        reserved.push_back(page.home);
      } else {
        sleeping_bytes_ -= page.home.size();
      }
    }
  }
  commons_.set_top(Zone::kLarge, heap_.pages().end());
  if (wholes.empty() && disposal.addresses.empty()) return;

  turn_ = Turn::kRelease;
  change_pages(call, [&] { return store_.dispose(disposal), Status(); }).ignore();
  turn_ = Turn::kFree;
  for (const Range whole : wholes) heap_.pages().end_claim(whole);
  for (const Range range : joined(reserved)) charge(call, change_of(range, false), StreamHandle::kDefault);
}

Status HeapMemory::release_idle(Call& call, TrimScope /*scope*/) {
  if (turn() != Turn::kFree) return {};
  Disposal disposal;
  heap_.views().evict_all(services_.timeline.finished(), disposal);
  std::vector<Range> wholes;
  for (Block* hole : commons_.large_holes()) {
    if (const Range whole = releasable_part(commons_, *hole); !whole.empty())
      commons_.cut(hole, wholes.emplace_back(whole));
  }
  std::size_t bytes = 0;
  for (const Range whole : wholes) bytes += whole.size();
  if (bytes > 0) {
    for (const auto& [key, arena] : arenas()) arena->lane = {};
    heap_.pages().forget_set_aside();
    heap_.page_sizes().shrank(bytes);
    heap_.stitch_budget().note_trim(heap_.pages().bytes(), heap_.pages().bytes() - bytes);
  }
  release(call, wholes, std::move(disposal));
  return {};
}

// Each call unmaps only a few views, so that no request waits long. Each new view brings another call.
void HeapMemory::evict_views(Call& call, Eviction eviction) {
  if (turn() != Turn::kFree) return;
  Disposal disposal;
  (heap_.views().*eviction)(services_.timeline.finished(services_.timeline.now()), disposal);
  release(call, {}, std::move(disposal));
}

// See Note [Sleeping without the lock].
Status HeapMemory::run_sleep_step(Call& call, bool waking, const SleepStep& step) {
  DARN_DCHECK(turn_ == Turn::kFree);
  const std::size_t granted = waking ? sleeping_bytes_ : 0;
  if (granted > 0) DARN_TRY(services_.budget.check(granted));
  services_.budget.grant(granted);
  const std::uint64_t peers = peer_changes_;
  std::vector<Range> changed;
  turn_ = Turn::kSleep;
  Heap* heap = &heap_;
  Status status = change_pages(call, [&] { return step(*heap, store_, changed); });
  turn_ = Turn::kFree;
  services_.budget.end_grant(granted);
  for (const Range range : joined(changed)) {
    sleeping_bytes_ = waking ? sleeping_bytes_ - range.size() : sleeping_bytes_ + range.size();
    charge(call, change_of(range, waking), StreamHandle::kDefault);
  }
  if (peer_changes_ != peers) status.keep_first(grant_access_again());
  return status;
}

Range HeapMemory::releasable_part(const Space& /*space*/, const Block& hole) const {
  return heap_.pages().whole_pages(hole.range());
}

bool HeapMemory::owns(Address address) const {
  return heap_.pages().addresses().contains(address) || view_containing(address) != nullptr;
}

bool HeapMemory::holds_idle_memory() const {
  return PoolMemory::holds_idle_memory() || views().has_idle_view();
}

void HeapMemory::add_stranded(Zone zone, Space::SplitHoles& stranded) const {
  if (sleeping_bytes_ > 0) return;
  for_each_space([&](const Space& space) DARN_LOCKED {
    if (zone == Zone::kLarge)
      stranded.bytes += static_cast<std::int64_t>(space.idle_in_sleeves() - space.spare_bytes());
    space.for_each_hole(zone, [&](const Block* hole) DARN_UNCHECKED {
      const std::size_t whole = hole->size < kGranule ? 0 : releasable_part(space, *hole).size();
      stranded.count += whole < hole->size ? 1 : 0;
      stranded.bytes += static_cast<std::int64_t>(hole->size - whole);
    });
  });
}

std::size_t HeapMemory::largest_request() const {
  std::size_t whole_pages = 0;
  for_each_space([&](const Space& space) DARN_LOCKED { whole_pages += whole_bytes_of(space); });
  return std::max(PoolMemory::largest_request(), whole_pages);
}

// The arena that holds the page behind the address is the only one that can have a block there.
Address HeapMemory::find_start(Address address) const {
  if (!owns(address)) return 0;
  const View* view = view_containing(address);
  const Address home = view == nullptr ? address : view->home_of(address);
  for (const auto& [key, arena] : arenas()) {
    const Guard guard(arena->lock);
    if (arena->space->span_containing(home).empty() || arena->space->hole_containing(home) != nullptr)
      continue;
    const Block* block =
        (view == nullptr ? heap_.starts() : *view->starts).last_before(address, arena->blocks);
    return block != nullptr && block->range().contains(address) ? block->address : 0;
  }
  return 0;
}

void HeapMemory::describe(const Block& first, darn_segment_info& segment, Context& /*context*/) const {
  segment.small = heap_.pages().zone_of(first.address) == Zone::kSmall ? 1 : 0;
}

Range HeapMemory::mapping_around(Address address) const {
  const View* view = view_containing(address);
  if (view == nullptr) return heap_.pages().run_around(address);
  return view->partial ? Range{} : view->addresses;
}

void HeapMemory::validate() const {
  PoolMemory::validate();
  std::size_t bytes = 0;
  for_each_space([&](const Space& space) { bytes += space.bytes(); });
  DARN_CHECK(bytes == heap_.pages().bytes());
}

}  // namespace darn::core
