#include "pools/layout.hpp"

namespace darn::core {
namespace {

// `arena` is null for the commons.
SegmentLayout segment_at(Address address, std::size_t size, const Pool& pool, int device,
                         const Arena* arena) DARN_LOCKED {
  const StreamHandle stream = arena == nullptr ? StreamHandle::kDefault : arena->stream.handle;
  return {{.struct_size = sizeof(darn_segment_info),
           .address = address,
           .size = size,
           .stream = to_pointer(static_cast<Address>(stream)),
           .pool = pool.id,
           .device = device}};
}

}  // namespace

// A stitched block is shown at its own address, as a segment of its own. Its pieces are left out, and so cut
// the heap into runs. A sleeve is shown with all of its pages.
void lay_out(const Pool& pool, int device, const DescribeBlock& describe, std::vector<SegmentLayout>& out) {
  for (const PoolMemory* memory : pool.memories()) {
    const auto add = [&](const Arena* arena, const Block& block, bool may_extend) DARN_UNCHECKED {
      SegmentLayout next = segment_at(block.address, 0, pool, device, arena);
      memory->describe(block, next.segment, next.context);
      next.segment.context = next.context.get();
      if (!may_extend) out.push_back(std::move(next));
      out.back().segment.size += block.size;
      if (!block.is_hole()) out.back().blocks.push_back(describe(*arena, block));
    };

    memory->commons().for_each_span([&](const Block* hole) { add(nullptr, *hole, false); });
    for (const auto& [key, arena] : memory->arenas()) {
      const Guard guard(arena->lock);
      arena->space->for_each_span([&, owner = arena](const Block* block) {
        for (bool in_run = false; !block->is_edge(); block = block->after) {
          const bool shown = block->state != Block::State::kPiece;
          if (shown) add(owner, *block, in_run);
          in_run = shown;
        }
      });
      arena->blocks.for_each([&, owner = arena](const Block* block) {
        if (block->view == nullptr) return;
        add(owner, *block, false);
        if (block->view->is_sleeve) out.back().segment.size = block->view->mapped().size();
      });
      for (const Block* spare : arena->space->spares()) add(arena, *spare, false);
    }
  }
}

SegmentLayout lay_out_unused(Taken taken) {
  const Arena& arena = *taken.arena;
  return segment_at(taken.block->address, taken.block->size, *arena.pool, arena.device, &arena);
}

}  // namespace darn::core
