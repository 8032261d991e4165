#include "pools/layout.hpp"

#include <mutex>

namespace darn::core {

void lay_out(const Pool& pool, int device, const DescribeBlock& describe, std::vector<SegmentLayout>& out) {
  if (!pool.is_open()) return;

  // `arena` is null for the commons.
  const auto add = [&](const Arena* arena, const Block& block, bool may_extend) {
    const bool plain = pool.heap() == nullptr;
    const bool small =
        plain ? block.in_small_segment : is_default(pool.id) && !block.is_hole() && block.size <= kSmallLimit;
    if (!may_extend || out.back().segment.small != (small ? 1 : 0)) {
      const Segment* origin = plain ? &pool.segments().at(block.address) : nullptr;
      out.push_back(
          {{.struct_size = sizeof(darn_segment_info),
            .address = block.address,
            .stream = arena == nullptr ? nullptr : to_pointer(static_cast<Address>(arena->stream.handle)),
            .pool = pool.id,
            .device = device,
            .plain = plain ? 1 : 0,
            .small = small ? 1 : 0,
            .serial = plain ? origin->serial : 0,
            .context = plain ? origin->context.get() : nullptr}});
    }
    out.back().segment.size += block.size;
    if (!block.is_hole()) out.back().blocks.push_back(describe(*arena, block));
  };

  pool.commons().for_each_span([&](const Block* hole) { add(nullptr, *hole, false); });
  for (const auto& [key, arena] : pool.arenas()) {
    const std::lock_guard lock(arena->lock);
    arena->space->for_each_span([&](const Block* block) {
      for (bool in_run = false; !block->is_edge(); block = block->after) {
        const bool shown = block->state != Block::State::kPiece;
        if (shown) add(arena, *block, in_run);
        in_run = shown;
      }
    });
    arena->blocks.for_each([&](const Block* block) {
      if (block->view != nullptr) add(arena, *block, false);
    });
  }
}

}  // namespace darn::core
