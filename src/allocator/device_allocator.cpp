#include "allocator/device_allocator.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace darn::core {
namespace {

// Keeps an arena from being reused while its request waits unlocked.
class Visit {
 public:
  explicit Visit(Arena& arena) : arena_(arena) { ++arena_.visitors; }
  ~Visit() { --arena_.visitors; }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

 private:
  Arena& arena_;
};

// Trimming leaves gaps, and the heap fills those only once it has reached the end of its addresses.
constexpr std::size_t kAddressesPerByte = 2;

constexpr int kHandOverRounds = 3;
constexpr std::size_t kPatienceDoublings = 6;

}  // namespace

Result<std::unique_ptr<DeviceAllocator>> DeviceAllocator::open(Driver& driver, int ordinal,
                                                               const Settings& settings,
                                                               ArenasByAddress& owners) {
  DARN_LET(device, driver.open(ordinal));
  DARN_LET(memory, device->memory_info());
  return std::make_unique<DeviceAllocator>(std::move(device), ordinal, memory.total, settings, owners);
}

DeviceAllocator::DeviceAllocator(std::unique_ptr<Device> device, int ordinal, std::size_t total_bytes,
                                 const Settings& settings, ArenasByAddress& owners)
    : device_(std::move(device)),
      ordinal_(ordinal),
      total_bytes_(total_bytes),
      settings_(settings),
      owners_(owners),
      timeline_(*device_, settings.hand_over),
      arenas_(ordinal, timeline_),
      hand_over_(timeline_, account_, settings.hand_over_allowance) {
  set_limit(settings.limit);
}

DeviceAllocator::~DeviceAllocator() {
  for (const auto& arena : arenas_.all()) {
    std::vector<Address> active;
    arena->blocks.for_each([&](const Block* block) { active.push_back(block->address); });
    for (const Address address : active) static_cast<void>(arena->release(arena->blocks.slot(address)));
  }
  if (default_pool_ == nullptr) return;
  for (const Range segment : default_pool_->segments()) device_->free_segment(segment).ignore();
}

Result<std::unique_ptr<Heap>> DeviceAllocator::create_heap() {
  if (!mapper_) {
    DARN_LET(flags, Mapper::probe(*device_));
    mapper_.emplace(*device_, account_, flags);
  }
  return Heap::create(*mapper_, kAddressesPerByte * total_bytes_, settings_.view_limits);
}

Result<Pool*> DeviceAllocator::default_pool() {
  if (default_pool_ != nullptr) return default_pool_.get();
  std::unique_ptr<Heap> heap;
  if (settings_.strategy == DARN_STRATEGY_SEGMENTS) {
    strategy_reason_ = "the settings ask for it";
  } else if (Result<std::unique_ptr<Heap>> created = create_heap(); created.ok()) {
    heap = std::move(*created);
    strategy_reason_ = "the device maps pages";
  } else if (created.code() == DARN_OUT_OF_MEMORY && !mapper_) {
    return created.take_status();  // the card is full for now; decide at the next request
  } else {
    strategy_reason_ = concat("virtual memory is not usable: ", created.message());
  }
  default_pool_ = std::make_unique<Pool>(arenas_, timeline_, std::move(heap));
  return default_pool_.get();
}

Result<Address> DeviceAllocator::allocate_slow(std::size_t requested, StreamHandle handle) {
  DARN_LET(stream, timeline_.identify(handle));
  Lock lock(mutex_);
  if (requested > total_bytes_) return out_of_memory(requested, "the request is larger than the device");

  Result<Pool*> pool = default_pool();
  if (!pool.ok()) return out_of_memory(requested, pool.message());
  Arena& arena = (*pool)->arena_for(stream);
  const Visit visit(arena);
  finish_pending_frees();
  if (arena.swept) hand_over_.wake(lock, arena);

  Result<Block*> block = find_block(lock, arena, round_up(requested, kAlignment));
  if (block.code() == DARN_OUT_OF_MEMORY) return out_of_memory(requested, block.message());
  if (!block.ok()) return block.take_status();

  if (View* view = (*block)->view; view != nullptr && stream.in_unannounced_capture) {
    if (arena.captured_views.insert(view).second) view->enter();
  }

  std::unique_lock arena_lock(arena.lock);
  const bool overdrawn = arena.activate(*block, requested);
  open_if_quiet(arena);
  arena_lock.unlock();
  owners_.note((*block)->address, &arena);
  if (overdrawn) arenas_.settle();
  return (*block)->address;
}

// While frees are pending, each request comes this way and polls them, so that they are reused in time.
void DeviceAllocator::open_if_quiet(Arena& arena) {
  if (arena.open_to != Arena::kClosed || !arena.stream.vouched || arena.swept || arena.pending_bytes > 0)
    return;
  arena.open_to = arena.stream.handle;
  arenas_by_stream_.note(arena.stream.handle, &arena);
}

Result<Block*> DeviceAllocator::find_block(Lock& lock, Arena& arena, std::size_t size) {
  Pool& pool = *arena.pool;
  DARN_TRY(bound_views(lock, pool));
  for (int rounds = 0;;) {
    Result<Placement> placed = pool.place(arena, size, Growth::kForbidden);
    if (placed.code() == DARN_OUT_OF_MEMORY) break;  // even a view takes a little memory
    if (!placed.ok()) return placed.take_status();
    if (placed->block != nullptr) return placed->block;
    if (await_pending_frees(lock, arena)) continue;
    if (++rounds > kHandOverRounds || !hand_over_.collect(lock, arena, placed->shortfall)) break;
  }
  Result<Block*> block = grow(lock, arena, size);
  return block.code() == DARN_OUT_OF_MEMORY ? recover(lock, arena, size) : std::move(block);
}

Result<Block*> DeviceAllocator::grow(Lock& lock, Arena& arena, std::size_t size) {
  DARN_LET(placed, arena.pool->place(arena, size, Growth::kAllowed));
  if (placed.block != nullptr) return placed.block;
  Result<Range> segment = fetch_segment(lock, placed.shortfall, size <= kSmallLimit);
  if (const std::size_t least = round_up(size, kGranule);
      segment.code() == DARN_OUT_OF_MEMORY && least < placed.shortfall) {
    segment = fetch_segment(lock, least, size <= kSmallLimit);
  }
  if (!segment.ok()) return segment.take_status();
  return Pool::place_in(arena, size, *segment);
}

Result<Range> DeviceAllocator::fetch_segment(Lock& lock, std::size_t size, bool small) {
  DARN_TRY(account_.admit(size));
  account_.expect(size);
  lock.unlock();
  Result<Address> address = device_->allocate_segment(size);
  lock.lock();
  account_.stop_expecting(size);
  ++account_.stats().driver_calls;
  if (!address.ok()) return address.take_status();
  const Segment segment{Range::sized(*address, size), small};
  account_.grew(segment.kind(), segment.range);
  return segment.range;
}

DeviceAllocator::Found DeviceAllocator::find_live(Address address) {
  const auto look_in = [address](Arena& arena) {
    Found found{std::unique_lock(arena.lock), &arena, nullptr};
    found.block = *arena.blocks.slot(address);
    return found.block != nullptr && found.block->state == Block::State::kLive ? std::move(found) : Found{};
  };
  if (Arena* likely = owners_.find(address); likely != nullptr && likely->device == ordinal_) {
    if (Found found = look_in(*likely); found.block != nullptr) return found;
  }
  for (const auto& arena : arenas_.all()) {
    if (Found found = look_in(*arena); found.block != nullptr) return found;
  }
  return {};
}

bool DeviceAllocator::free(Address address) {
  const Lock lock(mutex_);
  auto [arena_lock, arena, block] = find_live(address);
  if (block == nullptr) return false;
  arena->tally.freed(block->size);
  if (!block->annotated) {
    const bool overdrawn = arena->release(arena->blocks.slot(address));
    arena_lock.unlock();
    if (overdrawn) arenas_.settle();
    return true;
  }
  block->state = Block::State::kPending;
  arena->open_to = Arena::kClosed;
  arena_lock.unlock();
  arena->pending_bytes += block->size;
  arena->newest_pending = block->size;
  pending_.add(block, notes_.at(block).uses);
  return true;
}

bool DeviceAllocator::record_use(Address address, const StreamUse& use) {
  const Lock lock(mutex_);
  const Found found = find_live(address);
  if (found.block == nullptr) return false;
  if (use.same_as({&timeline_, found.arena->stream})) return true;
  found.block->annotated = true;
  Notes& notes = notes_[found.block];
  notes.arena = found.arena;
  if (std::ranges::none_of(notes.uses, [&](const StreamUse& known) { return known.same_as(use); })) {
    notes.uses.push_back(use);
  }
  return true;
}

void DeviceAllocator::finish_pending_frees() {
  if (pending_.empty()) return;
  bool overdrawn = false;
  for (Block* block : pending_.take_finished()) {
    Arena& arena = *notes_.extract(block).mapped().arena;
    arena.pending_bytes -= block->size;
    ++arena.finished_frees;
    const std::lock_guard arena_lock(arena.lock);
    block->annotated = false;
    overdrawn = arena.release(arena.blocks.slot(block->address)) || overdrawn;
  }
  if (overdrawn) arenas_.settle();
}

// The newest pending block is outside the budget: waiting for the only one would drain the device. Patience
// doubles with each further budget, so slow kernels cost little memory, and a stream that waits for this very
// thread costs only a pause.
bool DeviceAllocator::await_pending_frees(Lock& lock, Arena& arena) {
  const std::size_t older = arena.pending_bytes - std::min(arena.pending_bytes, arena.newest_pending);
  if (older <= settings_.pending_budget || timeline_.may_be_capturing()) return false;
  const std::size_t budgets = older / std::max(settings_.pending_budget, kGranule);
  const Clock::duration patience =
      settings_.pending_patience * (1 << std::min(budgets, kPatienceDoublings)) / 2;
  const std::uint64_t before = arena.finished_frees;
  poll_for(lock, patience, [&] {
    finish_pending_frees();
    return arena.finished_frees != before || !pending_.worth_waiting(patience);
  });
  return arena.finished_frees != before;
}

void DeviceAllocator::retire_stream(StreamHandle handle) {
  const Lock lock(mutex_);
  timeline_.retire(handle);
  if (handle == StreamHandle::kDefault) return;
  for (const auto& arena : arenas_.all()) {
    if (arena->stream.handle != handle) continue;
    arena->stream.vouched = arena->stream.in_unannounced_capture = false;
    for (View* view : std::exchange(arena->captured_views, {})) view->leave(timeline_.now());
    const std::lock_guard arena_lock(arena->lock);
    arena->open_to = Arena::kClosed;
    if (arena->space && arena->stream.key.capture != 0) arena->space->redate_holes(timeline_.now());
  }
}

void DeviceAllocator::settle() {
  const Lock lock(mutex_);
  arenas_.settle();
}

}  // namespace darn::core
