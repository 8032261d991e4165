#pragma once

#include <memory>

#include "driver/driver.hpp"

namespace darn::core {

// Loads and initializes the NVIDIA driver. Creates no context.
Result<std::unique_ptr<Driver>> load_cuda_driver();

}  // namespace darn::core
