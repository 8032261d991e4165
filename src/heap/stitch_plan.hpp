#pragma once

#include <cstddef>
#include <vector>

#include "heap/page_table.hpp"
#include "heap/space.hpp"

namespace darn::core {

// Free heap ranges that can be mapped side by side. They meet at page boundaries; only the first may start
// inside a page, and only the last may end inside one.
struct StitchPlan {
  std::vector<Range> pieces;  // in the order of the view
  std::size_t bytes = 0;      // the request, or all there is if that is less
};

// Looks only at as many holes as the request needs, largest first.
StitchPlan plan_stitch(const Space& space, const PageTable& pages, std::size_t size);

}  // namespace darn::core
