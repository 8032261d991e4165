#pragma once

#include <string_view>

#include "base/result.hpp"

namespace darn::core {

// Checks that a pickle holds only plain data, within limits, so that Python may then load it. Loading alone
// would run code that a file names, and small files can make it crash, hang or take all memory.
Status check_pickle(std::string_view bytes);

}  // namespace darn::core
