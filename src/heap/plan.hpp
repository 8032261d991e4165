#pragma once

#include <cstddef>

#include "heap/block.hpp"
#include "heap/view_cache.hpp"

namespace darn::core {

// What it takes to serve a request: a block that is ready, a block whose pages must first be mapped in its
// view, or growth.
struct Plan {
  Block* block = nullptr;
  PlannedView unmapped;
  std::size_t growth = 0;
  std::size_t page_size = 0;  // of the growth; 0 leaves that to PageSizes
  Zone zone = Zone::kLarge;   // that is to grow
  bool is_optional = false;   // the growth is only to save the time of a stitch
};

}  // namespace darn::core
