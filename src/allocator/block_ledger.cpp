#include "allocator/block_ledger.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace darn::core {
namespace {

// See Note [Batched frees]. A batch outgrows the first figure only in a run of frees with no request between.
constexpr std::size_t kFullBatch = 32;
constexpr std::size_t kLargestBatch = 256;

Subject subject_of(const Arena& arena, Range requested) DARN_LOCKED {
  return {requested, arena.stream.handle, arena.pool->id};
}

// Where the bytes of a block that has a view really lie.
std::vector<Range> homes_in_use(const View& view, Range block, Taken on_card) {
  const Block* part = on_card.block;
  if (part == nullptr) return view.homes_of(block);
  std::vector<Range> homes = view.homes_of({block.begin, block.end - part->size});
  std::ranges::copy(homes_of(part->view, part->range()), std::back_inserter(homes));
  return homes;
}

}  // namespace

BlockRecord& BlockLedger::record_for(Arena& arena, Block& block) {
  if (std::exchange(block.has_record, true)) return records_.at(&block);
  BlockRecord* record = nullptr;
  if (spare_records_.empty()) {
    record = &records_[&block];
  } else {
    spare_records_.back().key() = &block;
    record = &records_.insert(records_.end(), std::move(spare_records_.back()))->second;
    spare_records_.pop_back();
  }
  record->arena = &arena;
  // A caller that names no stream may use the block on any of them.
  if (arena.stream.handle == StreamHandle::kAny) record->uses.push_back({&timeline_, kAnyStream});
  return *record;
}

Address BlockLedger::activate(const Call& call, Arena& arena, Block* block, std::size_t requested,
                              const Context& context, std::int64_t first_graph, Taken on_card) {
  arena.lock.lock();
  return make_live(call, arena, block, requested, context, first_graph, on_card);
}

Address BlockLedger::try_allocate(const Call& call, std::size_t requested, const WarmKey& key) {
  Arena* arena = warm_.find(key);
  if (arena == nullptr) return 0;
  if (arena->pending_bytes > 0) finish_pending_frees(call, arena);
  arena->lock.lock();
  if (Block* block = WarmPath::try_take(*arena, requested, key))
    return make_live(call, *arena, block, requested, call.context, 0, {});
  arena->lock.unlock();
  return 0;
}

Address BlockLedger::make_live(const Call& call, Arena& arena, Block* block, std::size_t requested,
                               const Context& context, std::int64_t first_graph, Taken on_card) {
  const Address address = block->address;
  const View* view = block->view;
  if (arena.stream.captured) arena.keep_mapped(block->view);
  const bool overdrawn =
      arena.activate(block, requested, block->view == nullptr ? arena.starts : &*block->view->starts);
  if (context != nullptr) record_for(arena, *block).context = context;
  if (first_graph != 0) record_for(arena, *block).first_graph = first_graph;
  if (on_card.block != nullptr) {
    record_for(arena, *block).on_card = on_card;
    card_parts_.bytes += on_card.block->size;
  }
  if (arena.stream.handle == StreamHandle::kAny) record_for(arena, *block);
  warm_.allow_frees_if_possible(arena);
  arena.lock.unlock();

  owners_.remember(address, &arena);
  if (overdrawn) arenas_.settle();
  call.events().emit(DARN_ACTION_ALLOCATE, subject_of(arena, Range::sized(address, requested)), context);
  if (Journal* journal = call.events().hooks().journal; journal != nullptr && view != nullptr)
    journal->note_homes(arena.device,
                        homes_in_use(*view, Range::sized(address, round_up(requested, kAlignment)), on_card));
  return address;
}

Status BlockLedger::start_checking(const Call& call, Arena& arena, Block* block, std::size_t requested) {
  Status status = checker_->start_checking(arena, *block, requested, call.stack);
  const Guard guard(arena.lock);
  if (status.ok()) {
    record_for(arena, *block);
  } else {
    arena.give_back(block, timeline_.now());
  }
  return status;
}

// Returns whether the tally is overdrawn.
bool BlockLedger::make_idle(Arena& arena, Block& block, Epoch freed_in) {
  block.has_record = false;
  warm_.allow_frees_if_possible(arena);
  return arena.make_idle(arena.blocks.slot(block.address), freed_in);
}

// Returns whether the block may join the batch. If not, or if the batch is full, the arena's next request
// must poll. See Note [Batched frees].
bool BlockLedger::note_pending(Arena& arena, const Block& block, const BlockRecord& record) {
  arena.pending_rate.note_pending_free(arena.tally.allocations());
  const std::size_t uses = pending_.batched_uses() + record.uses.size();
  const bool joins = uses <= kLargestBatch && arena.warmth.has_key() &&
                     WarmPath::can_skip_polling(arena, arena.pending_bytes + block.size) &&
                     std::ranges::none_of(record.uses, &StreamUse::in_capture);
  if (!joins || uses >= kFullBatch) arena.warmth.require_polling();
  return joins;
}

Arena* BlockLedger::free(const Call& call, Address address, std::size_t* size) {
  Arena* arena = nullptr;
  Block* recorded = nullptr;
  Records::iterator at;
  Range requested;
  bool overdrawn = false;
  bool is_batched = false;
  with_live(address, [&](Arena& owner, Block& block) DARN_REQUIRES(device_lock, owner.lock) {
    arena = &owner;
    requested = Range::sized(address, block.requested);
    if (size != nullptr) *size = block.size;
    arenas_.unpark(owner);
    owner.tally.freed(block.size);
    if (!block.has_record && owner.stream.handle == StreamHandle::kAny) record_for(owner, block);
    if (!block.has_record) {
      overdrawn = make_idle(owner, block, timeline_.now());
      return;
    }
    recorded = &block;
    block.state = Block::State::kPending;
    at = records_.find(&block);
    is_batched = !at->second.uses.empty() && note_pending(owner, block, at->second);
  });
  if (arena == nullptr) return nullptr;
  if (overdrawn) arenas_.settle();
  const Subject subject = subject_of(*arena, requested);
  if (recorded == nullptr) {
    call.events().emit_free(subject, call.context);
    return arena;
  }

  BlockRecord& record = at->second;
  graphs_.keep_if_used(*arena, *recorded, record.first_graph);
  if (const Taken part = record.on_card; part.block != nullptr) {
    graphs_.keep_if_used(*part.arena, *part.block, record.first_graph);
    card_parts_.pending += part.block->size;
  }
  call.events().emit(DARN_ACTION_FREE, subject, call.context, record.context);
  if (checker_ != nullptr) checker_->check_free(*recorded, call.stack);
  if (record.uses.empty()) {
    finish_free(call, recorded, at, call.context);
    return arena;
  }
  arena->pending_bytes += recorded->size;
  arena->newest_pending = recorded->size;
  if (is_batched) {
    pending_.add_to_batch(recorded, record.uses);
    return arena;
  }
  // An ordered pool queues its frees so that the GPU's timing cannot affect its choices; see
  // Note [Ordered pools]. A use inside a capture ends at a point that does not depend on that timing, so a
  // block with only such uses skips `ordered_frees`.
  const bool is_captured =
      timeline_.capture_announced() && std::ranges::all_of(record.uses, &StreamUse::in_capture);
  record.is_ordered = arena->pool->is_ordered() && !is_captured;
  if (record.is_ordered) arena->ordered_frees.push_back(recorded);
  pending_.add(recorded, record.uses);
  return arena;
}

// Makes a freed block idle, unless the checker holds it back. `is_clean` says that a fence has passed since
// the block's last use, so any stream may take the memory. A block that was allocated on kAny is always clean
// here, because its pending free waited for a fence.
void BlockLedger::finish_free(const Call& call, Block* block, Records::iterator at, const Context& context,
                              bool is_clean) {
  BlockRecord& record = at->second;
  record.uses.clear();
  if (checker_ != nullptr && checker_->hold(*block)) return;
  Arena& arena = *record.arena;
  const Epoch freed_in = is_clean || arena.stream.handle == StreamHandle::kAny ? kClean : timeline_.now();
  if (record.on_card.block != nullptr) {
    card_parts_.pending -= record.on_card.block->size;
    give_back_card_part(record, freed_in);
  }
  record.exported.reset();
  call.events().emit(DARN_ACTION_FREE_FINISHED,
                     subject_of(arena, Range::sized(block->address, block->requested)), context,
                     record.context);
  call.events().drop(std::move(record.context));
  record.first_graph = 0;
  record.is_ordered = record.uses_finished = false;
  if (spare_records_.size() < kLargestBatch) {
    spare_records_.push_back(records_.extract(at));
  } else {
    records_.erase(at);
  }
  Guard guard(arena.lock);
  const bool overdrawn = make_idle(arena, *block, freed_in);
  guard.unlock();
  if (overdrawn) arenas_.settle();
}

bool BlockLedger::record_use(Address address, const StreamUse& use) {
  const BriefCall call(lock_);
  return with_live(address, [&](Arena& arena, Block& block) DARN_REQUIRES(device_lock, arena.lock) {
    // A use on the block's own stream needs no record. is_on() compares keys, but a capture's arena may have
    // a different key from the same stream's use inside a capture, so that case compares handles.
    const Stream& own = arena.stream;
    const bool captured_on_own = use.in_capture && use.timeline == &timeline_ && own.key.capture != 0 &&
                                 own.handle == use.stream.handle;
    if (!use.is_on(timeline_, own) && !captured_on_own) add_use(record_for(arena, block).uses, use);
  });
}

bool BlockLedger::check_use(Address address, const Stream& user) {
  Stack stack = checker_ != nullptr ? Stack::capture() : Stack();
  const Call call(lock_);
  const Block* used = nullptr;
  with_live(address, [&](Arena& /*arena*/, const Block& block) { used = &block; });
  if (used != nullptr && checker_ != nullptr) checker_->check_use(*used, user, std::move(stack));
  return used != nullptr;
}

void BlockLedger::hold_offer(Address address, std::shared_ptr<const PagesHandle> offer) {
  with_live(address, [&](Arena& arena, Block& block) DARN_REQUIRES(device_lock, arena.lock) {
    record_for(arena, block).exported = std::move(offer);
  });
}

void BlockLedger::give_back_card_part(BlockRecord& record, Epoch freed_in) {
  const Taken part = std::exchange(record.on_card, {});
  card_parts_.bytes -= part.block->size;
  const Guard guard(part.arena->lock);
  part.arena->give_back(part.block, freed_in);
}

void BlockLedger::mark_live_blocks(std::int64_t graph) {
  for (const auto& each : arenas_.all()) {
    Arena& arena = *each;
    if (arena.pool == nullptr || arena.pool->is_frozen()) continue;
    const Guard guard(arena.lock);
    arena.blocks.for_each([&](Block* block) DARN_UNCHECKED {
      BlockRecord& record = record_for(arena, *block);
      if (record.first_graph == 0) record.first_graph = graph;
    });
  }
}

void BlockLedger::finish_pending_frees(const Call& call, const Arena* requester) {
  if (pending_.empty()) return;
  const auto finish = [&](std::span<Block* const> blocks) DARN_LOCKED {
    for (Block* block : blocks) {
      const auto at = records_.find(block);
      at->second.uses_finished = true;
      if (!at->second.is_ordered) finish_pending_free(call, block, at);
    }
  };
  finish(pending_.take_finished());
  if (requester == nullptr || requester->pending_bytes == 0 || !pending_.has_captured_uses()) return;
  const auto owns = [&](Block* block) DARN_LOCKED { return records_.at(block).arena == requester; };
  finish(pending_.take_joined(timeline_, requester->stream, owns));
}

void BlockLedger::finish_pending_free(const Call& call, Block* block, Records::iterator at) {
  Arena& arena = *at->second.arena;
  DARN_DCHECK(block->state == Block::State::kPending && arena.pending_bytes >= block->size);
  arena.pending_bytes -= block->size;
  ++arena.finished_frees;
  finish_free(call, block, at, nullptr);
}

bool BlockLedger::finish_oldest_ordered_free(const Call& call, Arena& arena) {
  if (arena.ordered_frees.empty()) return true;
  Block* oldest = arena.ordered_frees.front();
  if (!records_.at(oldest).uses_finished) return false;
  arena.ordered_frees.pop_front();
  finish_pending_free(call, oldest, records_.find(oldest));
  return true;
}

void BlockLedger::finish_ordered_frees(const Call& call, const Pool& pool) {
  for (Arena* arena : pool.arenas()) {
    for (; !arena->ordered_frees.empty(); arena->ordered_frees.pop_front()) {
      Block* block = arena->ordered_frees.front();
      const auto at = records_.find(block);
      at->second.is_ordered = false;
      if (at->second.uses_finished) finish_pending_free(call, block, at);
    }
  }
}

void BlockLedger::finish_checked_frees(const Call& call, bool all) {
  if (checker_ == nullptr) return;
  for (Block* block : checker_->take_finished(all))
    finish_free(call, block, records_.find(block), nullptr, true);
}

void BlockLedger::forget_uses(const Pool& pool) {
  for (auto& [block, record] : records_) {
    if (record.arena->pool == &pool) record.uses.clear();
  }
}

void BlockLedger::forget_everything() {
  for (auto& [block, record] : std::exchange(records_, {})) {
    lock_.events.drop(std::move(record.context));
    if (record.on_card.block != nullptr) give_back_card_part(record, kClean);
  }
  for (const auto& arena : arenas_.all()) {
    const Guard guard(arena->lock);
    std::vector<Block*> active;
    arena->blocks.for_each([&](Block* block) { active.push_back(block); });
    for (Block* block : active) make_idle(*arena, *block, kClean);
  }
}

}  // namespace darn::core
