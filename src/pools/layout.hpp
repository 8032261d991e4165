#pragma once

#include <functional>
#include <vector>

#include "pools/pool.hpp"

namespace darn::core {

struct SegmentLayout {
  darn_segment_info segment{};
  std::vector<darn_block_info> blocks;  // the active ones, by address
};

using DescribeBlock = std::function<darn_block_info(const Arena&, const Block&)>;

// Appends a pool's memory as a snapshot shows it; see darn_segment_info. Needs the device lock.
void lay_out(const Pool& pool, int device, const DescribeBlock& describe, std::vector<SegmentLayout>& out);

}  // namespace darn::core
