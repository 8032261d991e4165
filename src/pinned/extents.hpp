#pragma once

#include <cstddef>
#include <vector>

#include "base/units.hpp"

namespace darn::core {

// Offsets in a file, in whole granules.
using Extents = std::vector<Range>;

// Removes up to `bytes` from the back of `from`.
Extents take_extents(Extents& from, std::size_t bytes);
void add_extents(Extents& to, const Extents& more);
std::size_t total_size(const Extents& extents);

}  // namespace darn::core
