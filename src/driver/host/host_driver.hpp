#pragma once

#include <cstddef>
#include <memory>

#include "driver/driver.hpp"

namespace darn::core {

// One device whose memory is the host's: pages of an anonymous file, mapped and aliased with mmap. Untouched
// pages cost nothing, so `capacity` may far exceed the machine's memory. Streams are only names, and all
// work counts as finished.
std::unique_ptr<Driver> make_host_driver(std::size_t capacity = 256 * kGiB);

}  // namespace darn::core
