#pragma once

#include <cstddef>

#include "heap/page_table.hpp"

namespace darn::core {

struct Growth {
  std::size_t bytes = 0;
  std::size_t page_size = 0;

  friend bool operator==(const Growth&, const Growth&) = default;
};

// Chooses the pages with which a heap's large zone grows. `growth` is what a request of `size` lacks.
class PageSizes {
 public:
  // How many more pages a heap may have than if all were of 20 MiB, as those of PyTorch's expandable segments
  // are. Creating and mapping that many takes about 0.2 s.
  static constexpr std::size_t kMostExtraPages = 3000;

  explicit PageSizes(const PageTable& pages) : pages_(pages) {}

  // Exactly `growth`, in pages that are small enough to be stitched with little waste.
  Growth thrifty(std::size_t size, std::size_t growth) const;

  // The same, unless such pages have taken too much time already. Then it gives larger pages, and may give
  // more than `growth`.
  Growth quick(std::size_t size, std::size_t growth) const;

  std::size_t extra_pages() const;  // at most kMostExtraPages

  void grew(std::size_t bytes);    // after the page table has
  void shrank(std::size_t bytes);  // before it does

 private:
  const PageTable& pages_;
  std::size_t largest_heap_ = 0;
  std::size_t heap_at_trim_ = 0;  // before the last release
  std::size_t released_ = 0;
  std::size_t regrown_ = 0;  // since the last release
};

}  // namespace darn::core
