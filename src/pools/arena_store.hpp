#pragma once

#include <memory>
#include <span>
#include <vector>

#include "pools/arena.hpp"

namespace darn::core {

// Owns every arena of one device. The device lock guards it, and only its holder may lock more than one
// arena, so arena locks need no order.
class ArenaStore {
 public:
  ArenaStore(int device, const Timeline& timeline) : device_(device), timeline_(timeline) {}

  Arena& take();
  void put(Arena& arena);  // it must hold no memory

  const std::vector<std::unique_ptr<Arena>>& all() const { return arenas_; }
  std::int64_t allocations() const;  // ever; the count never falls

  // Calls `use` with every tally, all locked.
  template <typename Use>
  void with_tallies(Use use) {
    for (const auto& arena : arenas_) arena->lock.lock();
    use(std::span<Tally* const>(tallies_));
    for (const auto& arena : arenas_) arena->lock.unlock();
  }

  void settle() { with_tallies(Tally::settle); }

 private:
  const int device_;
  const Timeline& timeline_;
  std::vector<std::unique_ptr<Arena>> arenas_;
  std::vector<Tally*> tallies_;
  std::vector<Arena*> spare_;
};

}  // namespace darn::core
