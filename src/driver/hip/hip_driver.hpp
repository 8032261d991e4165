#pragma once

#include <memory>

#include "driver/driver.hpp"

namespace darn::core {

// Loads AMD's HIP runtime. It exists only in a build that found HIP's headers.
Result<std::unique_ptr<Driver>> load_hip_driver();

}  // namespace darn::core
