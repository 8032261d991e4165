#pragma once

#include "heap/mapper.hpp"

namespace darn::core {

// Checks with real data that pages keep their bytes under what stitching does to them: a second mapping, a
// copy across a seam, and other pages at addresses that were in use before.
Status test_pages(Device& device, PageFlags flags);

}  // namespace darn::core
