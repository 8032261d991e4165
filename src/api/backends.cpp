#include "api/backends.hpp"

#include "driver/cuda/cuda_driver.hpp"
#include "driver/host/host_driver.hpp"

namespace darn::core {

Result<std::unique_ptr<Allocator>> make_allocator(const Settings& settings) {
  if (settings.backend == Backend::kHost) return std::make_unique<Allocator>(make_host_driver(), settings);
  DARN_LET(driver, load_cuda_driver());
  return std::make_unique<Allocator>(std::move(driver), settings);
}

}  // namespace darn::core
