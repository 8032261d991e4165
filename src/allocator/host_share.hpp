#pragma once

#include <cstddef>
#include <functional>

#include "base/machine.hpp"
#include "base/result.hpp"

namespace darn::core {

// Decides how much of the machine's memory one process may take for overflow. The kernel can neither swap nor
// reclaim host pages, so taking too many would get some process killed. Thread-safe.
class HostShare {
 public:
  HostShare(std::function<HostMemory()> read, std::size_t ranks) : read_(std::move(read)), ranks_(ranks) {}

  // This process's even share of the container or the machine, less a reserve for everything else.
  std::size_t most() const;

  // Refuses `bytes` more unless they leave that reserve available now.
  Status admit(std::size_t bytes) const;

 private:
  const std::function<HostMemory()> read_;
  const std::size_t ranks_;
};

}  // namespace darn::core
