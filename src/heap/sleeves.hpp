#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "heap/block_table.hpp"
#include "heap/creep.hpp"
#include "heap/plan.hpp"

namespace darn::core {

// Note [Sleeves]
//
// A cache that grows by copying asks for blocks that are each a little larger than the holes that it leaves.
// Alone it would move round the heap in a ring, but other large blocks upset the ring's order, and then
// nearly every step needs new views. So each of its blocks gets a sleeve instead: a view of whole pages, with
// spare addresses at its end. When the block is freed, the sleeve keeps its pages as a spare, and the next
// such request takes it as it is, or maps one more page at its end. The driver's work then depends on how far
// the cache grows, and not on the number of steps.
//
// The price is the unused part of each sleeve's last page, and a spare that no other request can use. So an
// arena starts to use sleeves only once a size has risen steadily and stitches have been paid for meanwhile.
// It stops when the size does, or when memory runs short. Space holds the spares.

// Decides which of an arena's requests go into sleeves, and plans those. The arena's lock guards it.
class Sleeves {
 public:
  // Sizes are watched only for a while after a mapping, so a program that needs none does not pay for that.
  // note_block() is for each new block that watches() accepts. `occupied` counts the arena's active blocks
  // and its sleeves.
  bool watches(std::size_t size) const { return size >= watched_from_; }
  void note_block(std::size_t size, std::size_t occupied);
  void note_mappings(std::size_t count);

  bool are_used() const { return state_.phase == Phase::kUsed; }
  bool are_for(std::size_t size) const { return are_used() && size <= state_.largest && is_rising(size); }

  // After would_help(), the caller must call start() or give_up(). Giving up lasts as long as the size rises.
  bool would_help(const PageTable& pages, const BlockTable& active);
  void start(const PageTable& pages, bool in_debt);
  void give_up() { state_.phase = Phase::kGivenUp; }

  // For a size that are_for() accepts. Any growth that it asks for is optional.
  Plan plan(Space& space, const PageTable& pages, std::size_t size);

 private:
  enum class Phase : std::uint8_t { kWaiting, kUsed, kGivenUp };

  struct State {
    Phase phase = Phase::kWaiting;
    std::size_t pages_per_block = 0;
    std::size_t mappings = 0;       // since a size has been steady
    std::size_t peak = 0;           // of the occupied bytes, as the next step would reach it
    std::size_t largest = 0;        // block that may have a sleeve
    std::size_t openings_left = 0;  // new sleeves
    std::size_t oldest_waits = 0;   // plans since the oldest spare was taken
    std::size_t last_occupied = 0;  // at the last block of a rising size
    std::size_t piled_up = 0;       // such blocks in a row, without a free between them
  };

  bool is_rising(std::size_t size) const {
    return std::ranges::any_of(
        creeps_, [size](const Creep& creep) { return creep.is_steady() && creep.covers(size); });
  }
  void note_copy(std::size_t size, std::size_t occupied);
  std::size_t least_steady_size() const;
  Block* choose_spare(Space& space, std::size_t size);

  std::size_t watched_from_ = SIZE_MAX;
  State state_;
  std::size_t blocks_to_watch_ = 0;
  std::array<Creep, 2> creeps_;  // attention may copy the cache into temporaries that grow with it
};

}  // namespace darn::core
