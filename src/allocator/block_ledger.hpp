#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "allocator/settings.hpp"
#include "allocator/warm_path.hpp"
#include "check/checker.hpp"
#include "ipc/exporter.hpp"
#include "pools/live_graphs.hpp"
#include "streams/pending_frees.hpp"

namespace darn::core {

// Extra state for a block that has recorded uses or a context, or that is exported, checked, mixed or may be
// in a graph. Most blocks have no record. One that has is never freed on the warm path.
struct BlockRecord {
  Arena* arena = nullptr;
  std::vector<StreamUse> uses;  // on other streams
  Context context;
  std::shared_ptr<const PagesHandle> exported;
  Taken on_card;                 // see Note [Mixed blocks]
  std::int64_t first_graph = 0;  // the first that was captured while the block was live
  bool is_ordered = false;       // it waits in its arena's ordered_frees
  bool uses_finished = false;
};

// Tracks the state of each block of a device. A block is live from activate() until free(), pending until its
// recorded uses have finished, and then idle: a hole in its arena again.
class BlockLedger {
 public:
  BlockLedger(DeviceLock& lock, ArenaStore& arenas, ArenasByAddress& owners, WarmPath& warm,
              LiveGraphs& graphs, Timeline& timeline, Checker* checker)
      : lock_(lock),
        arenas_(arenas),
        owners_(owners),
        warm_(warm),
        graphs_(graphs),
        timeline_(timeline),
        checker_(checker) {}

  // Calls `use` with the arena, locked, and the live block that starts at `address`. Returns false if there
  // is no such block.
  template <typename Use>
  bool with_live(Address address, Use use) DARN_LOCKED DARN_UNCHECKED {
    const auto look_in = [&](Arena& arena) DARN_UNCHECKED {
      const Guard guard(arena.lock);
      Block* block = *arena.blocks.slot(address);
      if (block == nullptr || block->state != Block::State::kLive) return false;
      use(arena, *block);
      return true;
    };
    Arena* likely = owners_.find(address);
    if (likely != nullptr && &likely->timeline == &timeline_ && look_in(*likely)) return true;
    return std::ranges::any_of(arenas_.all(), [&](const auto& arena) { return look_in(*arena); });
  }

  // Makes `block` live and returns its address. The caller has already taken it out of the arena's holes.
  // `first_graph` and `on_card` are stored in its BlockRecord.
  Address activate(const Call& call, Arena& arena, Block* block, std::size_t requested,
                   const Context& context, std::int64_t first_graph = 0, Taken on_card = {}) DARN_LOCKED;

  // Serves a request from the arena that is warm for `key`, or would be but for its pending frees, which it
  // polls first. Returns 0 if the request needs the other steps of the slow path.
  Address try_allocate(const Call& call, std::size_t requested, const WarmKey& key) DARN_LOCKED;

  // Has the checker poison a block that is taken from the arena but not yet live. If that fails, the block
  // goes back to the arena as a hole.
  Status start_checking(const Call& call, Arena& arena, Block* block, std::size_t requested) DARN_LOCKED;

  // Returns the block's arena, or null if no live block starts at `address`.
  Arena* free(const Call& call, Address address, std::size_t* size = nullptr) DARN_LOCKED;

  // These take the device lock. They return false if no live block starts at `address`.
  bool record_use(Address address, const StreamUse& use);
  bool check_use(Address address, const Stream& user);

  // If a live block starts at `address`, it keeps `offer` alive until it becomes idle.
  void hold_offer(Address address, std::shared_ptr<const PagesHandle> offer) DARN_LOCKED;

  // The bytes of the card that mixed blocks hold, and those among them that come back once recorded uses have
  // finished.
  struct CardParts {
    std::size_t bytes = 0;
    std::size_t pending = 0;
  };
  CardParts card_parts() const DARN_LOCKED { return card_parts_; }

  // Sets BlockRecord::first_graph, unless it is set, for every live block outside the frozen pools, because
  // `graph` may use those blocks. See Note [Memory that graphs use].
  void mark_live_blocks(std::int64_t graph) DARN_LOCKED;

  // Makes idle each pending block whose recorded uses have finished; one in `ordered_frees` is only marked as
  // finished. For the blocks of `requester`, a use inside a capture also counts as finished once the
  // requester's stream depends on it in the graph.
  void finish_pending_frees(const Call& call, const Arena* requester = nullptr) DARN_LOCKED;

  // See Note [Ordered pools]. finish_oldest_ordered_free() makes the oldest block in `ordered_frees` idle, or
  // returns false if its uses have not finished. finish_ordered_frees() empties the pool's queues, so that
  // each block becomes idle as soon as its own uses finish. It is called when the order no longer matters:
  // the pool is being trimmed or restored, has run out of memory, or has waited too long.
  bool finish_oldest_ordered_free(const Call& call, Arena& arena) DARN_LOCKED;
  void finish_ordered_frees(const Call& call, const Pool& pool) DARN_LOCKED;

  // Makes idle the freed blocks that the checker holds back and that no work can be using. Without `all`, it
  // takes only those beyond the setting `check_quarantine`.
  void finish_checked_frees(const Call& call, bool all) DARN_LOCKED;

  void forget_uses(const Pool& pool) DARN_LOCKED;  // of its live blocks
  void forget_everything() DARN_LOCKED;            // as the device is destroyed

  PendingFrees& pending() DARN_LOCKED { return pending_; }
  using Records = std::unordered_map<const Block*, BlockRecord>;
  const Records& records() const DARN_LOCKED { return records_; }
  Context context_of(const Block& block) const DARN_LOCKED {
    return block.has_record ? records_.at(&block).context : nullptr;
  }

 private:
  BlockRecord& record_for(Arena& arena, Block& block) DARN_REQUIRES(device_lock, arena.lock);
  bool make_idle(Arena& arena, Block& block, Epoch freed_in) DARN_REQUIRES(device_lock, arena.lock);
  Address make_live(const Call& call, Arena& arena, Block* block, std::size_t requested,
                    const Context& context, std::int64_t first_graph, Taken on_card) DARN_LOCKED
      DARN_RELEASES(arena.lock);
  void give_back_card_part(BlockRecord& record, Epoch freed_in) DARN_LOCKED;
  bool note_pending(Arena& arena, const Block& block, const BlockRecord& record)
      DARN_REQUIRES(device_lock, arena.lock);
  void finish_free(const Call& call, Block* block, Records::iterator at, const Context& context,
                   bool is_clean = false) DARN_LOCKED;
  void finish_pending_free(const Call& call, Block* block, Records::iterator at) DARN_LOCKED;

  DeviceLock& lock_;
  ArenaStore& arenas_;
  ArenasByAddress& owners_;
  WarmPath& warm_;
  LiveGraphs& graphs_;
  Timeline& timeline_;
  Checker* const checker_;  // null unless checking
  PendingFrees pending_ DARN_DEVICE_STATE;
  CardParts card_parts_ DARN_DEVICE_STATE;
  Records records_ DARN_DEVICE_STATE;
  std::vector<Records::node_type> spare_records_ DARN_DEVICE_STATE;  // so that a new record needs no malloc
};

}  // namespace darn::core
