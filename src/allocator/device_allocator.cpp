#include "allocator/device_allocator.hpp"

#include "allocator/shortage.hpp"
#include "base/text.hpp"

namespace darn::core {
namespace {

constexpr const char* kLargerThanDevice = "the request is larger than the device";

}  // namespace

Result<std::unique_ptr<DeviceAllocator>> DeviceAllocator::open(Driver& backend, int ordinal,
                                                               const Settings& settings, Shared& process) {
  DARN_LET(device, backend.open(ordinal));
  DARN_LET(memory, device->memory_info());
  auto opened =
      std::make_unique<DeviceAllocator>(std::move(device), ordinal, memory.total, settings, process);
  opened->set_limit(settings.limit);
  opened->set_headroom(settings.headroom);
  opened->overflow.set_limit(settings.overflow);
  return opened;
}

// Builds the WarmKey of a request without taking the timeline's lock.
//
// The arena of a stream that was vouched for with DARN_VOUCH_ALIVE_MAY_CAPTURE is warm under
// name_after_asking(), not under the handle. If such an arena is known, this asks the driver whether the
// stream is capturing. If the stream is in a capture that has no route, the key gets the plain handle. No
// arena is warm under that, so the request takes the slow path, which notices the capture. Every other stream
// gets its plain handle without a driver call.
inline WarmKey DeviceAllocator::warm_key(StreamHandle handle, const Destination& destination) {
  WarmKey key{name_after_asking(handle), destination.routed_to, destination.tag, events.hooks().wants_events,
              destination.plain};
  if (handle == StreamHandle::kDefault || handle == StreamHandle::kAny || !warm.has_seen(key) ||
      (!destination.for_capture && driver->is_capturing(handle)))
    key.stream = handle;
  return key;
}

Result<Address> DeviceAllocator::allocate(std::size_t requested, StreamHandle handle, Address at) {
  const std::uint64_t coolings = warm.coolings();
  const Destination destination = router.choose(handle);
  WarmKey key = warm_key(handle, destination);
  if (const Address address = at == 0 ? warm.try_allocate(requested, key) : 0) return address;

  // The arena of an unvouched stream is warm under the driver's id for the stream, because handles are
  // reused. So identify the stream, and try the warm path again under that name. A block of kAny may be used
  // in the thread's context, so the fence that follows its free must cover that context.
  DARN_LET(stream, timeline.identify(handle));
  if (handle == StreamHandle::kAny) DARN_TRY(driver->notice_other_context().take_status());
  if (at == 0 && stream.can_be_warm() && !stream.is_always_asked() && stream.warm_name() != key.stream) {
    key.stream = stream.warm_name();
    if (const Address address = warm.try_allocate(requested, key)) return address;
  }
  if (handle != StreamHandle::kAny) DARN_TRY(driver->notice_other_context().take_status());
  Request request{requested, at, destination, stream, coolings};
  Result<Address> address = Address{0};
  {
    Call call(lock, DARN_ACTION_ALLOCATE);
    if (const Address found = at == 0 ? ledger.try_allocate(call, requested, key) : 0) return found;
    address = allocate_locked(call, request);
  }
  if (request.is_first_overflow) overflow.announce(requested);
  return address;
}

Result<Address> DeviceAllocator::allocate_locked(Call& call, Request& request) {
  const bool may_overflow =
      overflow.is_on() && request.size <= kMaxRequest && obstacle_to_overflow(request) == nullptr;
  const auto fail = [&](const Pool* pool, const std::string& cause) DARN_LOCKED {
    return out_of_memory(*this, call, pool,
                         {request.size, request.stream.handle, cause, obstacle_to_overflow(request),
                          request.refusal, memories.is_plain(request.destination, pool)});
  };
  if (request.size > budget.total() && !may_overflow) return fail(nullptr, kLargerThanDevice);
  DARN_LET(pool, router.enter(request.destination));
  Result<Address> address =
      may_overflow ? allocate_or_overflow(call, *pool, request) : allocate_in(call, *pool, request);
  if (address.code() == DARN_OUT_OF_MEMORY) {
    const KeepAlive keep(*pool);
    address = fail(pool, address.message());
  }
  router.leave(call, *pool, request.destination.tag, address.ok());
  return address;
}

// Names the kind of request if it must stay on the card. A graph would replay slowly for as long as it lives.
// Pools and plain blocks are asked for by libraries that register or share their memory. A tag gives its
// pages back when it sleeps.
const char* DeviceAllocator::obstacle_to_overflow(const Request& request) {
  const Destination& destination = request.destination;
  const Result<Stream> asked = timeline.ask_about_capture(request.stream);
  if (destination.for_capture || !asked.ok() || asked->captured) return "The memory of a graph";
  if (!is_default(destination.routed_to)) return "The memory of a private pool";
  if (destination.tag != nullptr) return "The memory of a tag";
  if (memories.is_plain(destination)) return "Plain blocks, as with expandable_segments:False,";
  return request.at != 0 ? "A block at a given address" : nullptr;
}

// See Note [Overflow].
Result<Address> DeviceAllocator::allocate_or_overflow(Call& call, Pool& pool, Request& request) {
  const auto on_card = [&](std::size_t margin) DARN_LOCKED -> Result<Address> {
    if (request.size > budget.total()) return Status(DARN_OUT_OF_MEMORY, kLargerThanDevice);
    call.margin = margin;
    Result<Address> address = allocate_in(call, pool, request);
    call.margin = 0;
    return address;
  };
  if (overflow.pages().all.current > 0) request.attempt = Attempt::kAgainFull;
  Result<Address> address = on_card(overflow.margin());
  if (address.code() != DARN_OUT_OF_MEMORY) return address;

  request.attempt = Attempt::kLater;
  Result<Pool*> host = overflow.pool_for(call, request.size);
  address = host.ok() ? allocate_in(call, **host, request) : host.take_status();
  if (address.ok()) {
    request.is_first_overflow = overflow.note_block();
    return address;
  }
  request.refusal = address.message();
  return on_card(0);
}

Result<Address> DeviceAllocator::allocate_in(Call& call, Pool& pool, const Request& request) {
  const KeepAlive keep_pool(pool);
  Result<PoolMemory*> chosen = memories.memory_for(call, pool, request.destination);
  if (chosen.code() == DARN_OUT_OF_MEMORY) {  // a device's first heap needs room for a trial page
    DARN_TRY(reclaimer.trim_pools(call, &Pool::yields_idle_memory));
    chosen = memories.memory_for(call, pool, request.destination);
  }
  DARN_LET(memory, std::move(chosen));
  DARN_LET(asked, router.notice_capture(request.destination, request.stream));
  graphs.forget_dead();
  // `asked` has a separate key if the stream is in a capture without a route, which gives that capture its
  // own arena. A private pool does not need that, because the whole pool is frozen for the graph. So there a
  // vouched stream keeps its usual arena.
  const Stream& stream = is_private(pool.id) ? request.stream : asked;
  Arena& arena = pool.arena_for(*memory, stream);
  const KeepAlive keep_arena(arena);
  ledger.finish_pending_frees(call, &arena);
  if (is_checked(arena)) DARN_TRY(waits.await_checker(call, arena));
  if (arena.swept) hand_over.resume(call, arena);

  const std::size_t size = request.size;
  DARN_LET(taken,
           request.at != 0
               ? obtain_block_at(call, arena, Range::sized(request.at, memory->strategy().block_size(size)))
               : obtain_block(call, arena, is_checked(arena) ? Checker::with_red_zone(size) : size,
                              request.attempt));
  if (is_checked(*taken.arena)) DARN_TRY(ledger.start_checking(call, *taken.arena, taken.block, size));
  const Taken on_card = is_overflow(pool.id) && checker == nullptr
                            ? overflow.use_rest_of_card(call, taken, ledger.card_parts().bytes)
                            : Taken{};
  // The lock may have been released, so the pool's last user may be gone, and nobody would thaw it again.
  if (is_private(pool.id) && !pool.is_unused() && (asked.captured || timeline.capture_announced()))
    pool.freeze();

  // A graph that is being captured may use the new block, so the block records that graph's number; see
  // Note [Memory that graphs use]. A frozen pool needs no such record, because it keeps all of its memory.
  const std::int64_t graph = taken.arena->pool->is_frozen() ? 0 : graphs.being_captured();
  const Destination& destination = request.destination;
  const bool may_join_capture = stream.watched && !pool.is_frozen() && driver->sees_capture_anywhere();
  const bool must_see_requests = overflow.watch() || is_overflow(pool.id);
  if (taken.arena == &arena && !must_see_requests && request.coolings == warm.coolings() &&
      stream.can_be_warm() && !may_join_capture && (is_default(destination.routed_to) || is_private(pool.id)))
    warm.warm_for(arena,
                  {stream.warm_name(), destination.routed_to, destination.tag, false, destination.plain},
                  graph != 0 || checker != nullptr);
  return ledger.activate(call, *taken.arena, taken.block, size, call.context, graph, on_card);
}

Result<Taken> DeviceAllocator::obtain_block(Call& call, Arena& arena, std::size_t size, Attempt attempt) {
  constexpr int kHandOverRounds = 3;
  PoolMemory& memory = *arena.memory;
  if (Block* block = memory.fit(arena, size)) return Taken{&arena, block};
  call.pass_gate();
  DARN_TRY(reclaimer.bound_views(call, *arena.pool));
  for (int rounds = 0;;) {
    Result<Placement> placed = memory.place(call, arena, size);
    if (placed.code() == DARN_OUT_OF_MEMORY) break;  // even a view takes a little memory
    if (!placed.ok()) return placed.take_status();
    if (placed->block != nullptr) return Taken{&arena, placed->block};
    if (waits.await_frees(call, arena, placed->shortfall) || memory.gather_own_stream(arena)) continue;
    if (++rounds > kHandOverRounds || !hand_over.collect(call, arena, zone_for(size), placed->shortfall))
      break;
  }
  for (const darn_callbacks& callbacks : events.hooks().callbacks) {
    if (callbacks.on_miss != nullptr) unlocked(call, [&] { callbacks.on_miss(callbacks.user, ordinal); });
  }
  Result<Block*> grown = memory.grow(call, arena, size);
  if (grown.ok()) return Taken{&arena, *grown};
  if (grown.code() != DARN_OUT_OF_MEMORY) return grown.take_status();
  if (attempt != Attempt::kLater) ++events.counters().recoveries;
  return reclaimer.recover(call, arena, size, attempt == Attempt::kAgainFull);
}

Result<Taken> DeviceAllocator::obtain_block_at(Call& call, Arena& arena, Range range) {
  if (range.begin % kAlignment == 0 && !range.empty()) {
    if (Block* block = arena.memory->place_at(arena, range)) return Taken{&arena, block};
    DARN_TRY(reclaimer.drain(call));
    ledger.finish_ordered_frees(call, *arena.pool);
    arena.pool->sweep_even_if_ordered(nullptr);
    if (Block* block = arena.memory->place_at(arena, range)) return Taken{&arena, block};
  }
  return Status(DARN_INVALID_ARGUMENT,
                concat("the ", format_bytes(range.size()), " at ", format_address(range.begin),
                       " are not idle memory that this pool and stream may use"));
}

// Only blocks of the default pool and of its overflow, outside a capture's arena, are checked. A graph's
// replay writes to its blocks without telling darn, even after they are freed, and a tag that sleeps can lose
// its poison. The checker would report either as a fault.
bool DeviceAllocator::is_checked(const Arena& arena) const {
  return checker != nullptr && (is_default(arena.pool->id) || is_overflow(arena.pool->id)) &&
         !arena.stream.captured;
}

bool DeviceAllocator::free(Address address) {
  Call call(lock, DARN_ACTION_FREE);
  std::size_t size = 0;
  Arena* arena = ledger.free(call, address, &size);
  if (arena != nullptr) reclaimer.release_unwanted(call, *arena, size);
  return arena != nullptr;
}

// Stream::warm_name() depends on whether the stream may capture. If the promise changes that, the stream's
// arenas are warm under the wrong name, so every arena is cooled and its next request takes the slow path.
Status DeviceAllocator::vouch_stream(StreamHandle handle, darn_vouch promise) {
  DARN_LET(has_new_name, timeline.vouch(handle, promise));
  if (!has_new_name) return {};
  const Call call(lock);
  warm.cool_all();
  return {};
}

// The driver reuses stream handles. An arena with this handle may belong to a destroyed stream whose graphs
// can still be replayed. So retiring a vouched stream leaves captured memory alone; only retiring an
// unvouched one releases it.
void DeviceAllocator::retire_stream(StreamHandle handle, Graphs its_graphs) {
  const Call call(lock);
  const bool was_vouched = timeline.retire(handle);
  if (handle == StreamHandle::kDefault) return;
  for (const auto& arena : arenas.all()) {
    if (arena->pool == nullptr || arena->stream.handle != handle) continue;
    const Guard guard(arena->lock);
    arena->stream.vouched = arena->stream.may_capture = arena->stream.watched = false;
    arena->warmth.forbid_requests();
    if (its_graphs == Graphs::kMayBeGone && !was_vouched && arena->stream.captured) arena->stop_keeping();
  }
}

Status DeviceAllocator::enable_peer(DeviceAllocator& accessor) {
  if (&accessor == this) return {};
  DARN_TRY(driver->enable_peer(*accessor.driver));
  return grant_access_again();
}

// Grants the device's peers access to all memory that is mapped now. The DriverDevice includes them in every
// later mapping. A mapping that another thread is making at this moment gets them from
// HeapMemory::grant_if_peers_changed().
Status DeviceAllocator::grant_access_again() {
  {
    const Call call(lock);
    for (auto& [key, pool] : pools.all()) {
      if (pool.heap() != nullptr) DARN_TRY(pool.heap()->grant_access_again());
    }
  }
  return importer.grant_access_again();
}

Dropped DeviceAllocator::set_hooks(const Hooks& hooks, bool clear_history) {
  const Call call(lock);
  events.set_hooks(hooks, clear_history);
  warm.cool_all(WarmPath::Cool::kRequestsAndFrees);
  Dropped dropped;
  events.end_call(dropped);
  return dropped;
}

void DeviceAllocator::set_limit(Amount limit) {
  const Call call(lock);
  budget.set_limit(limit.of(budget.total()));
}

void DeviceAllocator::set_headroom(Amount headroom) {
  const Call call(lock);
  budget.set_headroom(headroom.of(budget.total()));
}

}  // namespace darn::core
