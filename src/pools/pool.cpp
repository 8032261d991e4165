#include "pools/pool.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace darn::core {

std::string name_of(darn_pool_id id) { return concat("pool (", id.high, ", ", id.low, ")"); }

void Pool::attach_memory(std::unique_ptr<HeapMemory> heap) {
  DARN_DCHECK(heap_ == nullptr);
  memories_.push_back((heap_ = std::move(heap)).get());
}

void Pool::attach_memory(std::unique_ptr<SegmentMemory> segments) {
  DARN_DCHECK(segments_ == nullptr);
  memories_.push_back((segments_ = std::move(segments)).get());
}

void Pool::detach_memories(const Call& call) {
  DARN_DCHECK(holders == 0);
  for (PoolMemory* memory : std::exchange(memories_, {})) memory->drop_arenas();
  if (heap_ != nullptr) heap_->leave_partner();
  call.events().drop(std::move(heap_));
  call.events().drop(std::move(segments_));
}

std::vector<Arena*> Pool::arenas() const {
  std::vector<Arena*> all;
  for (const PoolMemory* memory : memories_) {
    for (const auto& [key, arena] : memory->arenas()) all.push_back(arena);
  }
  return all;
}

// Graphs that share a private pool and a stream share their memory, from one capture to the next.
Arena& Pool::arena_for(PoolMemory& memory, Stream stream) {
  if (stream.captured && is_private(id)) {
    stream.key.capture = StreamKey::kEveryCapture;
    stream.captured = false;
  }
  return memory.arena_for(*this, stream);
}

bool Pool::holds_idle_memory() const {
  return !is_frozen_ && std::ranges::any_of(memories_, &PoolMemory::holds_idle_memory);
}

void Pool::thaw() {
  lease_ = std::make_shared<char>();
  if (!std::exchange(is_frozen_, false)) return;
  for (PoolMemory* memory : memories_) memory->redate();
  for (Arena* arena : arenas()) {  // the next request may have to freeze the pool again
    const Guard guard(arena->lock);
    arena->warmth.forbid_requests();
  }
}

std::size_t Pool::sweep_even_if_ordered(const Arena* spared) {
  std::size_t moved = 0;
  for (PoolMemory* memory : memories_) moved += is_frozen_ ? 0 : memory->sweep(spared);
  return moved;
}

Status Pool::release_idle(Call& call, TrimScope scope) {
  const KeepAlive keep(*this);
  Status status;
  for (PoolMemory* memory : std::vector(memories_)) {  // a copy, since one may be attached meanwhile
    memory->await_releases(call);
    if (is_frozen_) break;
    memory->sweep(nullptr);
    status.keep_first(memory->release_idle(call, scope));
  }
  return status;
}

}  // namespace darn::core
