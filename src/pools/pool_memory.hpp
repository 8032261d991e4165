#pragma once

#include <map>
#include <memory>

#include "observe/budget.hpp"
#include "observe/call.hpp"
#include "observe/driver_meter.hpp"
#include "pools/arena_store.hpp"
#include "pools/strategy.hpp"

namespace darn::core {

// kUnwanted is what the strategy does not keep. kPages leaves out segments, whose release waits for the
// device.
enum class TrimScope : std::uint8_t { kAll, kUnwanted, kPages };

// A block that is taken but not yet live, or else how much new memory it would take to get one.
struct Placement {
  Block* block = nullptr;
  std::size_t shortfall = 0;
};

// Bytes at one moment.
struct Usage {
  std::size_t live = 0;
  std::size_t pending = 0;
  std::size_t stranded = 0;  // idle, in pages or segments that are partly in use
  std::size_t whole = 0;     // idle, in the others
  std::size_t captured = 0;  // idle, and kept for graphs that were captured without a route
};

// What every memory of a device works with.
struct MemoryServices {
  ArenaStore& arenas;
  Timeline& timeline;
  Budget& budget;
  DriverMeter& meter;
};

// The bytes of one kind that a pool holds: a heap of pages, or plain segments. Each byte belongs either to
// one stream's arena or to the commons, which no work is using and any stream may take. This class moves
// bytes between those; a subclass places blocks in them, and gets them from the driver.
class PoolMemory {
 public:
  virtual ~PoolMemory() = default;  // it may call the driver, so no lock may be held
  PoolMemory(const PoolMemory&) = delete;
  PoolMemory& operator=(const PoolMemory&) = delete;

  const Strategy& strategy() const { return *strategy_; }
  const Budget& budget() const { return services_.budget; }
  const std::map<StreamKey, Arena*>& arenas() const DARN_LOCKED { return arenas_; }
  const Space& commons() const DARN_LOCKED { return commons_; }

  Arena& arena_for(Pool& pool, const Stream& stream) DARN_LOCKED;
  void drop_arenas() DARN_LOCKED;  // they must hold no block

  // Three ways to get a block, from the cheapest to the most costly. fit() uses only the arena's own holes,
  // and returns null if none fits. place() also uses the commons and stitching, but no new memory, and
  // otherwise reports the shortfall. grow() also takes new memory from the driver.
  virtual Block* fit(Arena& arena, std::size_t requested) DARN_LOCKED = 0;
  virtual Result<Placement> place(Call& call, Arena& arena, std::size_t requested) DARN_LOCKED = 0;
  virtual Result<Block*> grow(Call& call, Arena& arena, std::size_t requested) DARN_LOCKED = 0;

  // Like place(), for another pool's request that has run out of memory. Growth is no alternative then, so
  // this spares no effort. It returns null if the idle memory is not enough.
  virtual Result<Block*> lend(Call& call, Arena& arena, std::size_t requested) DARN_LOCKED;

  // Takes exactly `range`. Returns null unless all of it is idle and `arena` may use it.
  Block* place_at(Arena& arena, Range range) DARN_LOCKED;

  // Moves the idle memory that no work can be using to the commons, from every arena but `spared`. Returns
  // how many bytes that was.
  std::size_t sweep(const Arena* spared) DARN_LOCKED;

  // Gives an arena of a capture the idle memory that its stream has elsewhere. Returns whether there was any.
  bool gather_own_stream(Arena& captured) DARN_LOCKED;

  // Makes all idle memory count as freed just now.
  virtual void redate() DARN_LOCKED;

  // await_releases() waits until no other thread is giving part of this memory back to the driver.
  // release_idle() comes after it, and gives back the whole pages or segments in the commons.
  virtual void await_releases(Call& /*call*/) DARN_LOCKED {}
  virtual Status release_idle(Call& call, TrimScope scope) DARN_LOCKED = 0;

  virtual bool owns(Address address) const DARN_LOCKED = 0;
  virtual bool holds_idle_memory() const DARN_LOCKED;
  virtual std::size_t largest_request() const DARN_LOCKED;  // that it could serve without growing
  void add_usage(Usage& usage) const DARN_LOCKED;
  std::size_t whole_bytes_of(const Space& space) const DARN_LOCKED;  // its share of Usage::whole
  std::size_t live_bytes() const DARN_LOCKED;

  // The start of the active block that contains `address`, or 0.
  virtual Address find_start(Address address) const DARN_LOCKED = 0;

  // The allocation that a block lies in, as callers see it.
  virtual Range base_of(const Block& block) const DARN_LOCKED = 0;

  // For a snapshot: fills in those fields of the segment that begins with `first` which differ between a heap
  // and plain segments.
  virtual void describe(const Block& first, darn_segment_info& segment,
                        Context& context) const DARN_LOCKED = 0;

  virtual void validate() const DARN_LOCKED;

 protected:
  // `heap_base` is 0 for plain segments. `reserved` is the pool's figure, which all of its memories add to.
  PoolMemory(const MemoryServices& services, darn_pool_id pool, darn_gauges& reserved,
             std::unique_ptr<const Strategy> strategy, Address heap_base)
      : services_(services),
        pool_(pool),
        heap_base_(heap_base),
        commons_(heap_base),
        reserved_(reserved),
        strategy_(std::move(strategy)) {}

  virtual void prepare(Arena& /*arena*/) DARN_LOCKED {}
  virtual View* view_containing(Address /*address*/) const DARN_LOCKED { return nullptr; }
  virtual Range releasable_part(const Space& space, const Block& hole) const DARN_LOCKED = 0;

  // Enters a change in the device's and the pool's figures, and tells the callbacks.
  void charge(const Call& call, const Change& change, StreamHandle stream) DARN_LOCKED;

  // Visits the commons, and then each arena's space under its lock.
  template <typename Visit>
  void for_each_space(Visit visit) const DARN_LOCKED DARN_UNCHECKED {
    visit(commons_);
    for (const auto& [key, arena] : arenas_) {
      const Guard guard(arena->lock);
      visit(*arena->space);
    }
  }

  const MemoryServices services_;
  const darn_pool_id pool_;
  const Address heap_base_;
  Space commons_ DARN_DEVICE_STATE;

 private:
  std::size_t sweep_arena(Arena& arena) DARN_LOCKED;

  darn_gauges& reserved_;
  const std::unique_ptr<const Strategy> strategy_;
  std::map<StreamKey, Arena*> arenas_ DARN_DEVICE_STATE;
};

}  // namespace darn::core
