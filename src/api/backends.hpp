#pragma once

#include <memory>

#include "allocator/allocator.hpp"

namespace darn::core {

// An allocator on the backend that `settings` name.
Result<std::unique_ptr<Allocator>> make_allocator(const Settings& settings);

}  // namespace darn::core
