#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "allocator/allocator.hpp"
#include "replay/trace.hpp"

namespace darn::core {

struct ReplayReport {
  std::size_t peak_live_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
  std::size_t peak_overflow_bytes = 0;
  std::vector<std::int64_t> driver_calls;  // for each pass that began
  std::vector<double> seconds;
  std::vector<double> driver_seconds;  // the part of that spent in those calls
  std::int64_t device_waits = 0;
  std::string out_of_memory;  // the message, if a request failed; that ends the replay
};

// Runs `trace` on device 0, `passes` times. Between passes it frees what is left and keeps the cache. As
// under PyTorch, streams are vouched to stay alive and nothing more, and the end of a step changes no
// placement.
Result<ReplayReport> replay(Allocator& allocator, const Trace& trace, int passes);

}  // namespace darn::core
