#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>

namespace darn::core {

// Where every byte of a device was when a request failed.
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
  bool capturing = false;

  std::string message() const;
};

}  // namespace darn::core
