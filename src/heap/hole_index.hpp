#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "heap/block.hpp"

namespace darn::core {

// Finds the hole that contains an address. Stitching needs that; a fit does not. It holds only holes of a
// granule or more. No two of those start in the same granule, so a bitmap does the work of a tree and costs
// the warm path two stores.
class HoleIndex {
 public:
  explicit HoleIndex(Address base) : base_(base) {}

  void cover(Address end) {
    const std::size_t words = granule(end) / 64 + 1;
    if (words <= starts_.size()) return;
    starts_.resize(words);
    holes_.resize(words * 64);
  }

  void insert(Block* hole) {
    const std::size_t index = granule(hole->address);
    starts_[index / 64] |= std::uint64_t{1} << (index % 64);
    holes_[index] = hole;
  }

  void remove(const Block* hole) {
    const std::size_t index = granule(hole->address);
    starts_[index / 64] &= ~(std::uint64_t{1} << (index % 64));
  }

  Block* containing(Address address) const {
    const std::size_t index = granule(address);
    if (index >= holes_.size()) return nullptr;
    std::size_t word = index / 64;
    std::uint64_t starts = starts_[word] & (~std::uint64_t{0} >> (63 - index % 64));
    for (;;) {
      while (starts == 0) {
        if (word == 0) return nullptr;
        starts = starts_[--word];
      }
      Block* hole = holes_[word * 64 + 63 - static_cast<std::size_t>(std::countl_zero(starts))];
      if (hole->address <= address) return address < hole->end() ? hole : nullptr;
      starts ^= std::bit_floor(starts);  // it starts later in the same granule
    }
  }

 private:
  std::size_t granule(Address address) const { return (address - base_) / kGranule; }

  Address base_;
  std::vector<std::uint64_t> starts_;
  std::vector<Block*> holes_;  // meaningful where the bit is set
};

}  // namespace darn::core
