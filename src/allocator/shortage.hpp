#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "allocator/device_parts.hpp"

namespace darn::core {

// Where every byte of a device is, and the request that failed there, if any.
struct Shortage {
  using Shares = std::map<std::string, std::size_t>;

  int device = 0;
  std::size_t requested = 0;
  std::string cause;

  std::size_t total = 0;
  std::optional<std::size_t> free;  // a driver may refuse to say
  std::size_t limit = 0;
  std::size_t headroom = 0;

  // These add up to the reserved bytes.
  std::size_t live = 0;
  Shares pending;  // by what they wait for
  Shares kept;     // idle, by the pool that keeps it
  std::size_t stranded = 0;
  std::size_t idle = 0;

  std::size_t sleeping = 0;
  bool stitches = true;
  bool is_plain = false;  // the request was to get a plain block
  bool capturing = false;
  std::vector<ProcessMemory> processes;
  std::string overflow;  // whole sentences

  std::size_t reserved() const;
  std::size_t outside() const;  // of darn; 0 if the free memory is unknown
  std::string message() const;
};

// The shares of the message, as they are now. It leaves the other fields of darn_usage zero.
darn_usage count_shares(DeviceParts& device) DARN_LOCKED;

struct Failure {
  std::size_t requested = 0;
  StreamHandle stream{};
  std::string cause;
  const char* obstacle = nullptr;  // this and the next are for Overflow::explain()
  std::string refusal;
  bool is_plain = false;
};

// Counts a request that has failed, tells the callbacks, and returns its error. `wanting` is null if the
// request has reached no pool.
Status out_of_memory(DeviceParts& device, Call& call, const Pool* wanting,
                     const Failure& failure) DARN_LOCKED;

}  // namespace darn::core
