#include "pools/mixed_block.hpp"

#include <algorithm>

namespace darn::core {
namespace {

// Mapping a host page takes about as long as one pass of a kernel over it, so a smaller part on the card
// would not pay for the new view.
constexpr std::size_t kLeastShare = 4;
constexpr std::size_t kLeastBytes = 8 * kMiB;

struct Pages {
  std::vector<Page> list;
  std::size_t bytes = 0;
};

// The first pages that lie wholly in `block`, until they add up to `wanted` bytes or more.
Pages own_pages(const HeapMemory& heap, Range block, std::size_t wanted) DARN_LOCKED {
  const auto [pages, offset] = heap.pages_under(block);
  Pages own;
  Address at = block.begin - offset;
  for (const Page& page : pages) {
    if (own.bytes < wanted && block.contains(Range::sized(at, page.home.size())))
      own.bytes += own.list.emplace_back(page).home.size();
    at += page.home.size();
  }
  return own;
}

}  // namespace

// The part on the card may share its first and its last page with other blocks. Those two pages must
// therefore be the ends of the view, and the host's pages go before the last.
Taken mix_with_card(Call& call, HeapMemory& host, Taken& on_host, HeapMemory& card, Arena& arena,
                    std::size_t most) {
  const Range block = on_host.block->range();
  const std::size_t least = std::max(kLeastBytes, block.size() / kLeastShare);
  if (block.size() <= least || most < least) return {};
  call.pass_gate();
  const std::size_t lack = std::max(card.lack(call, arena, block.size()), less(block.size(), most));
  const Pages host_pages = own_pages(host, block, lack);
  if (lack == 0 || host_pages.bytes < lack || host_pages.bytes + least > block.size()) return {};
  const Result<Block*> rest = card.grow(call, arena, block.size() - host_pages.bytes);
  if (!rest.ok()) return {};

  if (auto [pages, offset] = card.pages_under((*rest)->range()); pages.size() > 1) {
    pages.insert(pages.end() - 1, host_pages.list.begin(), host_pages.list.end());
    if (const Result<Block*> moved = host.move_onto(call, on_host, std::move(pages), offset, card);
        moved.ok()) {
      on_host.block = *moved;
      return {&arena, *rest};
    }
  }
  const Guard guard(arena.lock);
  arena.space->give(*rest, arena.timeline.now());
  return {};
}

}  // namespace darn::core
