#include "heap/page_sizes.hpp"

#include <algorithm>
#include <utility>

namespace darn::core {
namespace {

constexpr std::size_t kPlainPage = 20 * kMiB;

std::size_t as_page(std::size_t size) {
  constexpr std::size_t kLargestPage = 128 * kMiB;
  return std::clamp(round_down(size, kGranule), kGranule, kLargestPage);
}

}  // namespace

// Note [Page size]
//
// Each page costs driver calls, which favours large pages. But at a peak each hole leaves about one page
// partly used, which favours small ones. So a page is a fixed share of the heap, usually 1/256. The waste is
// then the same percentage for any program, and the number of pages grows only with the logarithm of the
// heap's size.
//
// A large request gets larger pages than that, up to `most`, because a heap of large blocks has few holes and
// much to map. `most` is a smaller share while the heap is below about `kYoung`, because such a heap may stay
// small, and large pages would waste much of it. It is still above the usual size, because every later stitch
// that uses these pages maps each of them again.
//
// No page exceeds half of its request, so that a block which outlives its neighbours keeps little more than
// its own size reserved. The exception is a block that would fill one page exactly, since it shares that page
// with no neighbour.
Growth PageSizes::thrifty(std::size_t size, std::size_t growth) const {
  constexpr std::size_t kYoung = 3 * kGiB;
  const std::size_t heap = pages_.bytes() + growth;
  const std::size_t usual = heap / 256;
  const std::size_t most = std::max({8 * kMiB, heap / 160, (heap - std::min(heap, kYoung)) / 40});
  if (growth == size && size <= std::min(most, kPlainPage)) return {growth, size};
  return {growth, as_page(std::min(std::clamp(size / 4, usual, most), size / 2))};
}

// Thrifty pages take too long in two cases. A heap of thousands of blocks of a few MiB needs more than a page
// for each. And a program that empties the cache after each step pays for every page again in each step. Such
// a program has released more than its heap ever held, and is growing back to a size that it had before.
Growth PageSizes::quick(std::size_t size, std::size_t growth) const {
  constexpr std::size_t kRegrowthShare = 64;
  std::size_t page = thrifty(size, growth).page_size;
  std::size_t least = extra_pages() == kMostExtraPages ? kPlainPage : kGranule;
  if (released_ > largest_heap_ && pages_.bytes() + growth <= largest_heap_) {
    page = growth;
    least = std::max(least, as_page(std::min(kPlainPage, regrown_ / kRegrowthShare)));
  }
  return {std::max(growth, least), as_page(std::max(page, least))};
}

std::size_t PageSizes::extra_pages() const {
  return std::min(pages_.count() - std::min(pages_.count(), pages_.bytes() / kPlainPage), kMostExtraPages);
}

void PageSizes::grew(std::size_t bytes) {
  largest_heap_ = std::max(largest_heap_, pages_.bytes());
  regrown_ += bytes;
}

// A program that trims after each step keeps its model, or at least comes back to the same size. If neither
// is so, it has ended one piece of work, and the next starts as it would in a new process.
void PageSizes::shrank(std::size_t bytes) {
  constexpr std::size_t kEmptyShare = 64;
  const std::size_t heap = pages_.bytes();
  const std::size_t earlier = std::exchange(heap_at_trim_, heap);
  const bool repeats = std::max(heap, earlier) - std::min(heap, earlier) <= heap / 8;
  released_ += bytes;
  regrown_ = 0;
  if (heap - bytes > heap / kEmptyShare || repeats) return;
  released_ = bytes;
  largest_heap_ = heap;
}

}  // namespace darn::core
