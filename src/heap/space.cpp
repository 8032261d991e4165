#include "heap/space.hpp"

#include "base/check.hpp"
#include "heap/view.hpp"

namespace darn::core {

Space::Space(Address heap_base, bool counts_split_holes)
    : in_heap_(heap_base != 0), counts_split_holes_(counts_split_holes), index_(heap_base) {}

Space::~Space() {
  for (Block* spare : spares_) nodes_.put(spare);
  for (const auto& [address, start] : starts_) {
    Block* block = start->after;
    while (!block->is_edge()) nodes_.put(std::exchange(block, block->after));
    nodes_.put(block);
    nodes_.put(start);
  }
}

Block* Space::take_range(Block* hole, Range range) {
  DARN_CHECK(hole != nullptr && hole->is_hole() && !range.empty() && hole->range().contains(range));
  if (range.begin != hole->address) {
    unfile(hole);
    Block* rest = split(hole, range.begin - hole->address);
    file(rest);
    file(hole);
    hole = rest;
  }
  return take_front(hole, range.size());
}

Block* Space::take_stitched(View& view, Address address, std::span<const Range> pieces) {
  Block* block = nodes_.get();
  block->address = address;
  block->size = 0;
  block->state = Block::State::kPiece;
  block->view = &view;
  block->pieces = nullptr;
  for (const Range range : pieces) {
    // What the previous piece left of its hole may now be too small for the index.
    Block* rest = block->pieces == nullptr ? nullptr : block->pieces->after;
    const bool in_rest = rest != nullptr && rest->range().contains(range.begin);
    Block* piece = take_range(in_rest ? rest : any_hole_containing(range.begin), range);
    piece->next = std::exchange(block->pieces, piece);
    block->size += range.size();
  }
  view.enter();
  return block;
}

std::size_t Space::spare_bytes() const {
  std::size_t bytes = 0;
  for (const Block* spare : spares_) bytes += spare->size;
  return bytes;
}

Block* Space::fill_sleeve(View& sleeve, Block* spare, std::span<const Page> pages, std::size_t size) {
  Block* block = spare == nullptr ? take_stitched(sleeve, sleeve.addresses.begin, {}) : spare;
  std::erase(spares_, spare);
  for (const Page& page : pages) {
    Block* piece = take_range(hole_containing(page.home.begin), page.home);
    piece->next = std::exchange(block->pieces, piece);
    idle_in_sleeves_ += piece->size;
  }
  block->state = Block::State::kPiece;
  block->size = size;
  idle_in_sleeves_ -= size;
  return block;
}

void Space::dissolve_spare(Block* spare) {
  std::erase(spares_, spare);
  idle_in_sleeves_ -= spare->size;
  dissolve(spare, spare->pieces->freed_in);
}

void Space::dissolve_spares() {
  while (!spares_.empty()) dissolve_spare(spares_.back());
}

// Four spares serve a program that copies its keys and its values, and makes a temporary of each.
void Space::give_stitched(Block* block, Epoch freed_in) {
  constexpr std::size_t kMostSpares = 4;
  if (!block->view->is_sleeve || spares_.size() == kMostSpares) {
    dissolve(block, freed_in);
    return;
  }
  for (Block* piece = block->pieces; piece != nullptr; piece = piece->next) piece->freed_in = freed_in;
  block->view->redate(freed_in);
  idle_in_sleeves_ += block->size;
  block->state = Block::State::kHole;
  block->size = block->view->mapped().size();
  spares_.push_back(block);
}

void Space::dissolve(Block* block, Epoch freed_in) {
  std::size_t held = 0;
  for (Block* piece = block->pieces; piece != nullptr;) {
    held += piece->size;
    merge_and_file(std::exchange(piece, piece->next), freed_in);
  }
  idle_in_sleeves_ -= held - block->size;
  // A block that is later placed in it by address will not hold all of its pages.
  if (block->view->is_sleeve) block->view->is_sleeve = false;
  std::exchange(block->view, nullptr)->leave(freed_in);
  nodes_.put(block);
}

Block* Space::hole_containing(Address address) const {
  if (Block* hole = top(Zone::kLarge); hole != nullptr && hole->range().contains(address)) return hole;
  return index_.containing(address);
}

Block* Space::block_containing(Address address) const {
  const Range span = span_containing(address);
  if (span.empty()) return nullptr;
  Block* block = starts_.at(span.begin)->after;
  while (block->end() <= address) block = block->after;
  return block;
}

Block* Space::any_hole_containing(Address address) const {
  if (Block* hole = in_heap() ? hole_containing(address) : nullptr) return hole;
  if (Block* hole = top(Zone::kSmall); hole != nullptr && hole->range().contains(address)) return hole;
  Block* block = block_containing(address);
  return block != nullptr && block->is_hole() ? block : nullptr;
}

bool Space::is_in_large_hole(Range range) const {
  const Block* hole = hole_containing(range.begin);
  return hole != nullptr && range.end <= hole->end();
}

void Space::set_top(Zone zone, Address end) {
  if (std::exchange(holes(zone).top_end, end) == end) return;
  if (Block* old = std::exchange(holes(zone).top, nullptr)) file(old);
  if (const auto edge = ends_.find(end); edge != ends_.end() && edge->second->before->is_hole()) {
    unfile(edge->second->before);
    file(edge->second->before);
  }
}

Block* Space::make_edge(Edges& edges, Address address) {
  Block* edge = nodes_.get();
  *edge = Block{.address = address};
  DARN_CHECK(edges.emplace(address, edge).second);
  return edge;
}

void Space::drop_edge(Edges& edges, Block* edge) {
  edges.erase(edge->address);
  nodes_.put(edge);
}

// A heap's zones lie apart, so spans that touch are in the same zone.
Block* Space::add(Range range, Epoch freed_in, Zone zone) {
  if (in_heap() && zone == Zone::kLarge) index_.cover(range.end);
  Block* block = nodes_.get();
  *block = Block{.address = range.begin, .size = range.size(), .state = Block::State::kPiece, .zone = zone};
  if (const auto edge = ends_.find(range.begin); in_heap() && edge != ends_.end()) {
    chain(edge->second->before, block);
    drop_edge(ends_, edge->second);
  } else {
    chain(make_edge(starts_, range.begin), block);
  }
  if (const auto edge = starts_.find(range.end); in_heap() && edge != starts_.end()) {
    chain(block, edge->second->after);
    drop_edge(starts_, edge->second);
  } else {
    chain(block, make_edge(ends_, range.end));
  }
  bytes_ += range.size();
  merge_and_file(block, freed_in);
  return block;
}

void Space::cut(Block* hole, Range range) {
  Block* block = take_range(hole, range);
  if (block->before->is_edge()) {
    drop_edge(starts_, block->before);
  } else {
    chain(block->before, make_edge(ends_, range.begin));
  }
  if (block->after->is_edge()) {
    drop_edge(ends_, block->after);
  } else {
    chain(make_edge(starts_, range.end), block->after);
  }
  bytes_ -= range.size();
  nodes_.put(block);
}

Range Space::movable_part(const Block& hole) const {
  if (in_heap()) return hole.range().whole_granules();
  return hole.fills_chain() ? hole.range() : Range{};
}

Block* Space::move_to(Space& receiver, Block* hole, Range range, Epoch freed_in) {
  const Zone zone = hole->zone;
  cut(hole, range);
  return receiver.add(range, freed_in, zone);
}

std::vector<Block*> Space::large_holes() const {
  std::vector<Block*> found;
  for (const Zone zone : {Zone::kLarge, Zone::kSmall}) {
    for_each_large_hole(zone, [&](Block* hole) {
      found.push_back(hole);
      return true;
    });
  }
  return found;
}

std::size_t Space::largest_hole() const {
  std::size_t largest = 0;
  for (const Holes& zone : zones_) {
    if (zone.top != nullptr) largest = std::max(largest, zone.top->size);
    const Block* first = nullptr;
    zone.lists.for_each_descending(kAlignment, [&](const Block* hole) {
      if (first == nullptr) first = hole;
      largest = std::max(largest, hole->size);
      return hole->size_class == first->size_class;
    });
  }
  return largest;
}

Range Space::span_containing(Address address) const {
  const auto end = ends_.upper_bound(address);
  if (end == ends_.end()) return {};
  const Range span{std::prev(starts_.lower_bound(end->first))->first, end->first};
  return span.contains(address) ? span : Range{};
}

void Space::count_split(const Block& hole, std::int64_t sign) {
  if (hole.fills_chain()) return;
  SplitHoles& change = holes(hole.zone).split_change;
  change.count += sign;
  change.bytes += sign * static_cast<std::int64_t>(hole.size);
}

void Space::redate_holes(Epoch freed_in) {
  for_each_span([freed_in](Block* block) {
    for (; !block->is_edge(); block = block->after) {
      block->freed_in = std::max(block->freed_in, freed_in);
    }
  });
}

void Space::shed_spare_nodes() {
  constexpr std::size_t kKept = 4096;
  nodes_.shed(kKept);
}

void Space::validate() const {
  std::size_t bytes = 0;
  std::size_t unfiled = 0;
  DARN_CHECK(starts_.size() == ends_.size());
  for (const auto& [address, start] : starts_) {
    DARN_CHECK(start->is_edge() && start->address == address && !start->after->is_edge());
    DARN_CHECK(!in_heap() || (address % kGranule == 0 && !ends_.contains(address)));
    const Block* block = start->after;
    for (; !block->is_edge(); block = block->after) {
      DARN_CHECK(block->before->after == block && block->before->end() == block->address);
      DARN_CHECK(block->size > 0 && block->size % kAlignment == 0);
      DARN_CHECK(block->zone == start->after->zone);
      bytes += block->size;
      if (!block->is_hole()) continue;
      ++unfiled;
      DARN_CHECK(!block->after->is_hole());
      if (in_heap() && is_indexed(*block, block->zone))
        DARN_CHECK(hole_containing(block->end() - 1) == block);
    }
    DARN_CHECK(ends_.at(block->before->end()) == block);
  }
  for (const Zone zone : {Zone::kLarge, Zone::kSmall}) {
    for_each_hole(zone, [&](const Block* hole) {
      DARN_CHECK(hole->is_hole() && hole->zone == zone);
      --unfiled;
    });
  }
  DARN_CHECK(bytes == bytes_ && unfiled == 0);
}

}  // namespace darn::core
