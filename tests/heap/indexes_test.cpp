// The three indexes of blocks, each against a plain search.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "heap/block_table.hpp"
#include "heap/free_lists.hpp"
#include "heap/hole_index.hpp"

namespace darn::core {
namespace {

constexpr Address kFirstAddress = Address{1} << 40;

// Blocks side by side, of which a random one enters or leaves the index at each step.
template <typename Insert, typename Remove, typename Check>
void toggle_blocks(std::size_t least, unsigned doublings, Insert insert, Remove remove, Check check) {
  std::mt19937_64 random(1);
  const auto random_size = [&] { return least + random() % (1ULL << random() % doublings) * kAlignment; };
  std::vector<Block> blocks(200);
  Address end = kFirstAddress;
  for (Block& block : blocks) {
    block.size = random_size();
    block.address = std::exchange(end, end + block.size);
  }
  std::vector<Block*> indexed;
  for (int step = 0; step < 3000; ++step) {
    Block* block = &blocks[random() % blocks.size()];
    std::erase(indexed, block) > 0 ? remove(block) : insert(indexed.emplace_back(block));
    check(indexed, blocks[random() % blocks.size()], random_size());
  }
}

TEST(FreeLists, FindAHoleWithinAClassOfTheBest) {
  FreeLists lists;
  toggle_blocks(
      kAlignment, 36, [&](Block* hole) { lists.insert(hole); }, [&](Block* hole) { lists.remove(hole); },
      [&](const std::vector<Block*>& holes, const Block& /*other*/, std::size_t size) {
        std::size_t best = 0;
        for (const Block* hole : holes)
          best = hole->size >= size && (best == 0 || hole->size < best) ? hole->size : best;
        const Block* found = lists.find(size);
        EXPECT_GE(found == nullptr ? 0 : found->size, best);
        EXPECT_LE(found == nullptr ? 0 : found->size, best + best / 32);
      });
}

TEST(HoleIndex, FindsTheHoleAroundAnAddressAndNoNeighbour) {
  HoleIndex index(kFirstAddress);
  index.cover(kFirstAddress + 256 * kGiB);
  toggle_blocks(
      kGranule, 20, [&](Block* hole) { index.insert(hole); }, [&](Block* hole) { index.remove(hole); },
      [&](const std::vector<Block*>& holes, const Block& block, std::size_t offset) {
        for (const Address address : {block.address, block.address + offset % block.size, block.end() - 1})
          EXPECT_EQ(index.containing(address), std::ranges::count(holes, &block) > 0 ? &block : nullptr);
      });
}

TEST(BlockTable, FindsABlockByItsStartAloneWhileItGrows) {
  BlockTable table;
  toggle_blocks(
      kAlignment, 20, [&](Block* block) { table.insert(block); },
      [&](Block* block) { table.erase(table.slot(block->address)); },
      [&](const std::vector<Block*>& active, const Block& block, std::size_t /*size*/) {
        EXPECT_EQ(*table.slot(block.address), std::ranges::count(active, &block) > 0 ? &block : nullptr);
        EXPECT_EQ(*table.slot(block.address + 1), nullptr);
        EXPECT_EQ(table.size(), active.size());
      });
}

}  // namespace
}  // namespace darn::core
