#pragma once

#include "pools/pool_memory.hpp"

namespace darn::core {

// Plain segments, from the driver or from a caller's own allocator. Blocks never span two segments.
class SegmentMemory final : public PoolMemory {
 public:
  struct Source {
    int device = 0;
    std::shared_ptr<const darn_backing> backing;  // null for the driver
    bool no_split = false;                        // a block takes its whole segment
  };

  SegmentMemory(const MemoryServices& services, darn_pool_id pool, darn_gauges& reserved,
                std::unique_ptr<const Strategy> strategy, Source source)
      : PoolMemory(services, pool, reserved, std::move(strategy), 0), source_(std::move(source)) {}
  ~SegmentMemory() override;

  Block* fit(Arena& arena, std::size_t requested) override DARN_LOCKED;
  Result<Placement> place(Call& call, Arena& arena, std::size_t requested) override DARN_LOCKED;
  Result<Block*> grow(Call& call, Arena& arena, std::size_t requested) override DARN_LOCKED;
  Status release_idle(Call& call, TrimScope scope) override DARN_LOCKED;

  bool owns(Address address) const override DARN_LOCKED { return containing(address) != nullptr; }
  Address find_start(Address address) const override DARN_LOCKED;
  Range base_of(const Block& block) const override DARN_LOCKED { return containing(block.address)->range; }
  void describe(const Block& first, darn_segment_info& segment, Context& context) const override DARN_LOCKED;

  std::size_t bytes() const DARN_LOCKED { return bytes_; }
  std::size_t unused_bytes() const DARN_LOCKED { return bytes_ - live_bytes(); }

 private:
  struct Segment {
    Range range;
    bool small = false;
    std::int64_t serial = 0;  // NCCL registers segments in this order, which is the same on every rank
    Context context;

    Change change(bool grew) const { return {Holding::kSegment, small, range, grew}; }
  };

  Range releasable_part(const Space& space, const Block& hole) const override {
    return space.movable_part(hole);
  }
  const Segment* containing(Address address) const DARN_LOCKED;
  Block* find_in(const Space& space, std::size_t size) const;
  Block* take_from(Space& space, Block* hole, std::size_t size) const;
  Result<Range> fetch(Call& call, std::size_t size) DARN_LOCKED;
  Result<bool> give_back(Range segment) const;
  void enter(const Call& call, Segment segment, StreamHandle stream) DARN_LOCKED;

  const Source source_;
  std::map<Address, Segment> segments_ DARN_DEVICE_STATE;
  std::size_t bytes_ DARN_DEVICE_STATE = 0;
};

}  // namespace darn::core
