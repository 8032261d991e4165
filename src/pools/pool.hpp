#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "observe/pool_ids.hpp"
#include "pools/heap_memory.hpp"
#include "pools/segment_memory.hpp"
#include "pools/tags.hpp"

namespace darn::core {

std::string name_of(darn_pool_id id);

// Note [Frozen pools]
//
// A graph's replay writes to the addresses that it captured, on any stream and without telling the allocator.
// Restoring a checkpoint needs those addresses back too. So a pool that has served a capture, or has been
// checkpointed, is frozen until its last user releases it. A frozen pool grows and stitches as ever, but no
// memory leaves an arena and no view is unmapped. When it thaws, all of its memory counts as freed just then.

// Note [Ordered pools]
//
// NCCL's symmetric memory needs every rank to choose the same segment for the same request. It uses pools
// that have a `backing` or are `no_split`. darn calls those ordered, and makes their choices depend only on
// the sequence of their own requests and frees, never on the GPU's timing.
//
// So while an ordered pool is in use, its memory changes streams only if the pool is trimmed by its id or
// runs out. A freed block with recorded uses does not become idle when those uses happen to finish. It waits
// in Arena::ordered_frees. When a request finds no hole and too many blocks or bytes are pending, that
// request makes the oldest one idle, and waits for its uses if it must.

// A destination for requests: the default pool, a tag's pool, the overflow pool, or a private pool, which a
// caller has created.
// Its bytes are in at most two PoolMemory objects, one heap and one set of plain segments. PoolTable owns
// every pool, under the device lock.
class Pool {
 public:
  explicit Pool(darn_pool_id pool_id) : id(pool_id) {}

  // A pool gets its usual memory at its first request. One with a heap may get segments beside it later.
  void attach_memory(std::unique_ptr<HeapMemory> heap);
  void attach_memory(std::unique_ptr<SegmentMemory> segments);
  void detach_memories(const Call& call) DARN_LOCKED;  // they must hold no block
  bool has_memory() const { return !memories_.empty(); }
  const std::vector<PoolMemory*>& memories() const { return memories_; }  // the usual one first
  HeapMemory* heap() const { return heap_.get(); }
  SegmentMemory* segments() const { return segments_.get(); }

  std::vector<Arena*> arenas() const DARN_LOCKED;
  Arena& arena_for(PoolMemory& memory, Stream stream) DARN_LOCKED;

  bool is_unused() const { return use_count == 0 && !is_routed; }
  bool yields_idle_memory() const { return is_default(id) || is_unused(); }  // to a trim, or to recovery
  bool is_ordered() const { return (backing != nullptr || no_split) && !is_unused(); }
  bool is_asleep() const { return tag != nullptr && tag->asleep; }
  bool is_empty() const DARN_LOCKED { return reserved.all.current == 0 && sleeping_bytes() == 0; }
  std::size_t sleeping_bytes() const DARN_LOCKED { return heap_ == nullptr ? 0 : heap_->sleeping_bytes(); }
  bool holds_idle_memory() const DARN_LOCKED;

  bool is_frozen() const { return is_frozen_; }
  void freeze() { is_frozen_ = true; }
  void thaw() DARN_LOCKED;

  // Expires at the next thaw, when no graph or checkpoint of this pool is left.
  GraphLease lease() const { return lease_; }

  // Both sweep each PoolMemory, unless the pool is frozen. sweep() also does nothing for an ordered pool.
  std::size_t sweep(const Arena* spared) DARN_LOCKED {
    return is_ordered() ? 0 : sweep_even_if_ordered(spared);
  }
  std::size_t sweep_even_if_ordered(const Arena* spared) DARN_LOCKED;

  Status release_idle(Call& call, TrimScope scope) DARN_LOCKED;

  const darn_pool_id id;
  darn_gauges reserved{};

  // What its users have asked for.
  std::shared_ptr<const darn_backing> backing;  // null for the driver's memory
  std::optional<darn_strategy> chosen_strategy;
  bool no_split = false;
  bool lends = false;

  int use_count = 0;
  bool is_routed = false;
  int holders = 0;   // see KeepAlive
  int requests = 0;  // under way
  bool has_served = false;
  bool has_unwanted_segments = false;  // that its strategy would not keep

  const Tag* tag = nullptr;         // see Note [Tags]
  const Tag* served_tag = nullptr;  // `tag` goes back to this if the requests that set it fail
  int tagged_requests = 0;          // under way

 private:
  std::unique_ptr<HeapMemory> heap_;
  std::unique_ptr<SegmentMemory> segments_;
  std::vector<PoolMemory*> memories_;
  bool is_frozen_ = false;
  std::shared_ptr<const void> lease_ = std::make_shared<char>();
};

// Keeps a pool and its memories, and optionally an arena, from going away while a call has released the
// device lock. It is made and destroyed under that lock.
class KeepAlive {
 public:
  explicit KeepAlive(Pool& pool) : pool_(pool) { ++pool_.holders; }
  explicit KeepAlive(Arena& arena) DARN_LOCKED : pool_(*arena.pool), arena_(&arena) {
    ++pool_.holders;
    ++arena_->holders;
  }
  ~KeepAlive() {
    --pool_.holders;
    if (arena_ != nullptr) --arena_->holders;
  }
  KeepAlive(const KeepAlive&) = delete;
  KeepAlive& operator=(const KeepAlive&) = delete;

 private:
  Pool& pool_;
  Arena* arena_ = nullptr;
};

}  // namespace darn::core
