#pragma once

#include <functional>
#include <vector>

#include "pools/pool.hpp"

namespace darn::core {

struct SegmentLayout {
  darn_segment_info segment{};
  Context context;                      // owns what the segment points to
  std::vector<darn_block_info> blocks;  // the active ones, by address
};

// Is called with the arena locked.
using DescribeBlock = std::function<darn_block_info(const Arena&, const Block&)>;

// Appends a pool's memory as a snapshot shows it; see darn_segment_info.
void lay_out(const Pool& pool, int device, const DescribeBlock& describe,
             std::vector<SegmentLayout>& out) DARN_LOCKED;

// A taken block of a heap, which lay_out() leaves out, as a segment without blocks.
SegmentLayout lay_out_unused(Taken taken) DARN_LOCKED;

}  // namespace darn::core
