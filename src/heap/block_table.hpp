#pragma once

#include <cstddef>
#include <vector>

#include "heap/block.hpp"

namespace darn::core {

// Active blocks by address: a hash table chained through the blocks themselves.
class BlockTable {
 public:
  std::size_t size() const { return size_; }

  void insert(Block* block) {
    if (++size_ > buckets_.size() / 2) [[unlikely]] {
      grow();
    }
    link(block);
  }

  // The link that points to the block at `address`, or to null.
  Block** slot(Address address) {
    Block** link = &buckets_[hash_bits(address / kAlignment, bits_)];
    while (*link != nullptr && (*link)->address != address) link = &(*link)->next;
    return link;
  }

  void erase(Block** slot) {
    *slot = (*slot)->next;
    --size_;
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (Block* block : buckets_) {
      for (; block != nullptr; block = block->next) visit(block);
    }
  }

 private:
  void link(Block* block) {
    Block*& head = buckets_[hash_bits(block->address / kAlignment, bits_)];
    block->next = head;
    head = block;
  }

  [[gnu::noinline]] void grow() {
    std::vector<Block*> old(std::size_t{1} << ++bits_);
    old.swap(buckets_);
    for (Block* block : old) {
      while (block != nullptr) {
        Block* next = block->next;
        link(block);
        block = next;
      }
    }
  }

  unsigned bits_ = 6;
  std::size_t size_ = 0;
  std::vector<Block*> buckets_ = std::vector<Block*>(std::size_t{1} << bits_);
};

}  // namespace darn::core
