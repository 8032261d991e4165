#include "pools/segment_memory.hpp"

#include "observe/profiler_range.hpp"

namespace darn::core {

SegmentMemory::~SegmentMemory() {
  for (const auto& [address, segment] : segments_) {
    if (source_.backing == nullptr) {
      services_.timeline.device().free_segment(segment.range).ignore();
    } else {
      give_back(segment.range).take_status().ignore();
    }
  }
}

Block* SegmentMemory::find_in(const Space& space, std::size_t size) const {
  Block* hole = space.find(size);
  return hole != nullptr && strategy().reuses(hole->size, size) ? hole : nullptr;
}

Block* SegmentMemory::take_from(Space& space, Block* hole, std::size_t size) const {
  return space.take_front(hole, source_.no_split ? hole->size : size);
}

Block* SegmentMemory::fit(Arena& arena, std::size_t requested) {
  const std::size_t size = strategy().block_size(requested);
  const Guard guard(arena.lock);
  Block* hole = find_in(*arena.space, size);
  return hole == nullptr ? nullptr : take_from(*arena.space, hole, size);
}

Result<Placement> SegmentMemory::place(Call& /*call*/, Arena& arena, std::size_t requested) {
  if (Block* block = fit(arena, requested)) return Placement{block};
  const std::size_t size = strategy().block_size(requested);
  Block* hole = find_in(commons_, size);
  if (hole == nullptr) return Placement{.shortfall = strategy().driver_request(size)};
  const Guard guard(arena.lock);
  return Placement{take_from(*arena.space, commons_.move_to(*arena.space, hole, hole->range()), size)};
}

// If the usual segment does not fit on the card, one of just the request's size may.
Result<Block*> SegmentMemory::grow(Call& call, Arena& arena, std::size_t requested) {
  DARN_LET(placed, place(call, arena, requested));
  if (placed.block != nullptr) return placed.block;
  const std::size_t size = strategy().block_size(requested);
  Result<Range> range = fetch(call, strategy().driver_request(requested));
  if (const std::size_t least = round_up(size, kGranule);
      range.code() == DARN_OUT_OF_MEMORY && least < placed.shortfall)
    range = fetch(call, least);
  if (!range.ok()) return range.take_status();

  static std::atomic<std::int64_t> serials{0};
  const bool small = size <= kSmallLimit;
  enter(call, {*range, small, ++serials, call.context}, arena.stream.handle);
  const Guard guard(arena.lock);
  return take_from(*arena.space, arena.space->add(*range, kClean, zone_for(size)), size);
}

Result<Range> SegmentMemory::fetch(Call& call, std::size_t size) {
  DARN_TRY(services_.budget.check(size, call.margin));
  services_.budget.grant(size);
  const ProfilerRange profiled("grow");
  const auto allocate = [&, backing = source_.backing.get()]() -> Result<Address> {
    services_.meter.count_call();
    if (backing == nullptr) return services_.timeline.device().allocate_segment(size);
    if (void* segment = backing->allocate(backing->user, source_.device, size)) return to_address(segment);
    return Status(DARN_OUT_OF_MEMORY, "the pool's own allocator returned null");
  };
  Result<Address> address = unlocked(call, [&] { return services_.meter.time_mapping(allocate); });
  services_.budget.end_grant(size);
  if (!address.ok()) return address.take_status();
  return Range::sized(*address, round_up(size, kAlignment));
}

void SegmentMemory::enter(const Call& call, Segment segment, StreamHandle stream) {
  charge(call, segment.change(true), stream);
  bytes_ += segment.range.size();
  segments_.emplace(segment.range.begin, std::move(segment));
}

// Returns false if a capture forbids it.
Result<bool> SegmentMemory::give_back(Range segment) const {
  services_.meter.count_call();
  if (source_.backing == nullptr) return services_.timeline.free_segment(segment);
  source_.backing->release(source_.backing->user, source_.device, to_pointer(segment.begin), segment.size());
  return true;
}

// The `on_event` callbacks get DARN_ACTION_SEGMENT_FREE before the segment is freed, so that NCCL can end its
// registration first. If the segment then cannot be freed, they get DARN_ACTION_SEGMENT_ALLOCATE for it
// again.
Status SegmentMemory::release_idle(Call& call, TrimScope scope) {
  if (scope == TrimScope::kPages || segments_.empty() || services_.timeline.may_be_capturing()) return {};
  std::vector<Segment> idle;
  for (Block* hole : commons_.large_holes()) {
    if (scope == TrimScope::kUnwanted && strategy().keeps(hole->size, unused_bytes())) continue;
    bytes_ -= hole->size;
    idle.push_back(std::move(segments_.extract(hole->address).mapped()));
    commons_.cut(hole, hole->range());
  }
  Status status;
  for (Segment& segment : idle) {
    charge(call, segment.change(false), StreamHandle::kDefault);
    Result<bool> freed = unlocked(
        call, [&] { return services_.meter.time_unmapping([&] { return give_back(segment.range); }); });
    if (freed.ok() && *freed) {
      call.events().drop(std::move(segment.context));
      continue;
    }
    status.keep_first(freed.take_status());
    commons_.add(segment.range, kClean, segment.small ? Zone::kSmall : Zone::kLarge);
    enter(call, std::move(segment), StreamHandle::kDefault);
  }
  return status;
}

const SegmentMemory::Segment* SegmentMemory::containing(Address address) const {
  const auto after = segments_.upper_bound(address);
  const Segment* segment = after == segments_.begin() ? nullptr : &std::prev(after)->second;
  return segment != nullptr && segment->range.contains(address) ? segment : nullptr;
}

// It walks one segment. A small one holds at most 4,096 blocks, and a large one only blocks above 1 MiB.
Address SegmentMemory::find_start(Address address) const {
  Address start = 0;
  if (!owns(address)) return start;
  for_each_space([&](const Space& space) {
    if (const Block* block = space.block_containing(address); block != nullptr && !block->is_hole())
      start = block->address;
  });
  return start;
}

void SegmentMemory::describe(const Block& first, darn_segment_info& segment, Context& context) const {
  const Segment& origin = *containing(first.address);
  segment.plain = 1;
  segment.small = origin.small ? 1 : 0;
  segment.serial = origin.serial;
  context = origin.context;
}

}  // namespace darn::core
