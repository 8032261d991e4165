#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "base/check.hpp"
#include "heap/block.hpp"
#include "heap/free_lists.hpp"
#include "heap/hole_index.hpp"
#include "heap/page_store.hpp"

namespace darn::core {

// The memory that one owner holds, cut into blocks. It consists of spans, each a chain of blocks between two
// edges. No chain points into another space, so spaces need no common lock.
//
// Spans of a heap join where they touch, if they are in the same zone. Plain segments never join.
class Space {
 public:
  struct SplitHoles {
    std::int64_t count = 0;
    std::int64_t bytes = 0;
  };

  // `heap_base` is 0 for a space of plain segments.
  explicit Space(Address heap_base, bool counts_split_holes = true);
  ~Space();
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;

  bool in_heap() const { return in_heap_; }
  std::size_t bytes() const { return bytes_; }

  // A good fit among all of a zone's holes but its top.
  Block* find(std::size_t size, Zone zone) const { return holes(zone).lists.find(size); }
  Block* find(std::size_t size) const { return find(size, zone_for(size)); }

  // The hole from which a zone grows. It is used last, which keeps it large.
  Block* top(Zone zone) const { return holes(zone).top; }

  Block* take_front(Block* hole, std::size_t size) {
    DARN_DCHECK(hole->is_hole() && size > 0 && size <= hole->size && size % kAlignment == 0);
    return hole->zone == Zone::kSmall ? take_front<Zone::kSmall>(hole, size)
                                      : take_front<Zone::kLarge>(hole, size);
  }

  // The same for a hole whose zone the caller knows. The warm path has a copy of its code for each zone,
  // which saves it some 30 instructions.
  template <Zone kZone>
  Block* take_front(Block* hole, std::size_t size) {
    unfile(hole, kZone);
    hole->state = Block::State::kPiece;
    if (hole->size != size) file(split(hole, size), kZone);
    return hole;
  }

  // Returns a block, stitched or not, merging it with the holes beside it.
  void give(Block* block, Epoch freed_in) {
    DARN_DCHECK(!block->is_hole() && !block->is_edge() && !block->has_record);
    if (block->view != nullptr) [[unlikely]] {
      give_stitched(block, freed_in);
    } else {
      merge_and_file(block, freed_in);
    }
  }

  Block* take_range(Block* hole, Range range);

  // `pieces` are sorted, and free.
  Block* take_stitched(View& view, Address address, std::span<const Range> pieces);

  // See Note [Sleeves]. A sleeve's block holds all of the sleeve's pages, also beyond its own size. give()
  // keeps a few such blocks whole, as spares. fill_sleeve() adds the free `pages` to a spare, or to a new
  // block for `sleeve` if `spare` is null, and takes that block with the given size. dissolve() turns it into
  // holes.
  std::span<Block* const> spares() const { return spares_; }
  std::size_t idle_in_sleeves() const { return idle_in_sleeves_; }  // the spares, and what lies beyond blocks
  std::size_t spare_bytes() const;
  Block* fill_sleeve(View& sleeve, Block* spare, std::span<const Page> pages, std::size_t size);
  void dissolve(Block* block, Epoch freed_in);
  void dissolve_spare(Block* spare);
  void dissolve_spares();

  // Sees only the large zone's top, and its holes of a granule or more.
  Block* hole_containing(Address address) const;
  bool is_in_large_hole(Range range) const;

  // These see everything, but may walk a whole span.
  Block* block_containing(Address address) const;
  Block* any_hole_containing(Address address) const;

  // The hole that ends at `end`, now or later, is the zone's top.
  void set_top(Zone zone, Address end);

  // Memory enters and leaves as holes. Adding returns the hole that the range has become part of.
  Block* add(Range range, Epoch freed_in, Zone zone);
  void cut(Block* hole, Range range);

  // The part of a hole that may leave: whole granules of a heap, or a whole segment.
  Range movable_part(const Block& hole) const;
  Block* move_to(Space& receiver, Block* hole, Range range, Epoch freed_in = kClean);

  // Visits each of a zone's holes that may have a movable part, while `visit` returns true: the top, then
  // largest first.
  template <typename Visit>
  void for_each_large_hole(Zone zone, Visit visit) const {
    if (top(zone) == nullptr || visit(top(zone)))
      holes(zone).lists.for_each_descending(in_heap() ? kGranule : kAlignment, visit);
  }
  std::vector<Block*> large_holes() const;  // of both zones
  std::size_t largest_hole() const;

  template <typename Visit>
  void for_each_hole(Zone zone, Visit visit) const {
    if (top(zone) != nullptr) visit(top(zone));
    holes(zone).lists.for_each_descending(kAlignment, [&](const Block* hole) { return visit(hole), true; });
  }

  // Visits the first block of each span, by address.
  template <typename Visit>
  void for_each_span(Visit visit) const {
    for (const auto& [address, edge] : starts_) visit(edge->after);
  }
  Range span_containing(Address address) const;  // empty if none does

  // The change in holes of partly used segments since the last call.
  SplitHoles take_split_change(Zone zone) { return std::exchange(holes(zone).split_change, {}); }

  // For memory that work may have touched since it was freed, as a graph's replay does.
  void redate_holes(Epoch freed_in);

  void shed_spare_nodes();

  // Aborts unless chains, lists and index agree.
  void validate() const;

 private:
  struct Holes {
    Block* top = nullptr;
    Address top_end = 0;
    SplitHoles split_change;
    FreeLists lists;
  };

  Holes& holes(Zone zone) { return zones_[static_cast<std::size_t>(zone)]; }
  const Holes& holes(Zone zone) const { return zones_[static_cast<std::size_t>(zone)]; }

  // file() enters a hole in the free lists and the index, or makes it the top; unfile() takes it out.
  // count_split() looks at whether the hole fills its segment, so that must not change between the two calls.
  void file(Block* hole) { file(hole, hole->zone); }
  void file(Block* hole, Zone in) {
    hole->state = Block::State::kHole;
    Holes& zone = holes(in);
    if (hole->end() == zone.top_end) {
      zone.top = hole;
      return;
    }
    zone.lists.insert(hole);
    if (!in_heap()) {
      if (counts_split_holes_) count_split(*hole, 1);
    } else if (is_indexed(*hole, in)) {
      index_.insert(hole);
    }
  }

  void unfile(Block* hole) { unfile(hole, hole->zone); }
  void unfile(Block* hole, Zone in) {
    Holes& zone = holes(in);
    if (hole == zone.top) {
      zone.top = nullptr;
      return;
    }
    zone.lists.remove(hole);
    if (!in_heap()) {
      if (counts_split_holes_) count_split(*hole, -1);
    } else if (is_indexed(*hole, in)) {
      index_.remove(hole);
    }
  }

  static bool is_indexed(const Block& hole, Zone in) { return in == Zone::kLarge && hole.size >= kGranule; }

  // Shortens `block` to `size`, and returns the rest, unfiled.
  Block* split(Block* block, std::size_t size) {
    Block* rest = nodes_.get();
    rest->address = block->address + size;
    rest->size = block->size - size;
    rest->freed_in = block->freed_in;
    rest->zone = block->zone;
    block->size = size;
    chain(rest, block->after);
    chain(block, rest);
    return rest;
  }

  void merge_and_file(Block* block, Epoch freed_in) {
    block->zone == Zone::kSmall ? merge_and_file<Zone::kSmall>(block, freed_in)
                                : merge_and_file<Zone::kLarge>(block, freed_in);
  }

  template <Zone kZone>
  void merge_and_file(Block* block, Epoch freed_in) {
    if (Block* before = block->before; before->is_hole()) {
      unfile(before, kZone);
      freed_in = std::max(freed_in, before->freed_in);
      block->address = before->address;
      block->size += before->size;
      chain(before->before, block);
      nodes_.put(before);
    }
    if (Block* after = block->after; after->is_hole()) {
      unfile(after, kZone);
      freed_in = std::max(freed_in, after->freed_in);
      block->size += after->size;
      chain(block, after->after);
      nodes_.put(after);
    }
    block->freed_in = freed_in;
    file(block, kZone);
  }

  static void chain(Block* first, Block* second) {
    first->after = second;
    second->before = first;
  }

  using Edges = std::map<Address, Block*>;
  Block* make_edge(Edges& edges, Address address);
  void drop_edge(Edges& edges, Block* edge);
  void give_stitched(Block* block, Epoch freed_in);
  void count_split(const Block& hole, std::int64_t sign);

  const bool in_heap_;
  const bool counts_split_holes_;
  BlockNodes nodes_;
  HoleIndex index_;
  std::array<Holes, 2> zones_;
  Edges starts_;
  Edges ends_;
  std::size_t bytes_ = 0;
  std::vector<Block*> spares_;
  std::size_t idle_in_sleeves_ = 0;
};

}  // namespace darn::core
