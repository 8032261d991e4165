#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "base/result.hpp"
#include "heap/mapper.hpp"
#include "heap/page_table.hpp"
#include "heap/space.hpp"
#include "heap/view_cache.hpp"

namespace darn::core {

enum class Growth : bool { kForbidden, kAllowed };

// A block, or how much new memory it would take to get one.
struct Placement {
  Block* block = nullptr;
  std::size_t shortfall = 0;
};

// A reserved address range, backed by pages as needed, and the views of those pages. Its memory is held by
// spaces. The device lock guards it.
class Heap {
 public:
  static Result<std::unique_ptr<Heap>> create(Mapper& mapper, std::size_t addresses, ViewLimits limits);

  Heap(Mapper& mapper, Range addresses, ViewLimits limits)
      : mapper_(mapper), pages_(mapper, addresses), views_(mapper, pages_, limits) {}

  // Gives back everything, whatever is live: the device must be idle, or the heap empty.
  ~Heap();
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  PageTable& pages() { return pages_; }
  const PageTable& pages() const { return pages_; }
  ViewCache& views() { return views_; }
  bool owns(Address address) const;

  // Serves a request that no ordinary hole of `space` fits. The top of `space` must be set to the heap's end.
  // It may prefer a little growth to a stitch, and then reports that as the shortfall.
  Result<Placement> place(Space& space, std::size_t size, Growth growth);

  // Gives the whole pages in the holes of `idle` back to the driver. No work may be using those holes.
  Status release_pages(Space& idle);

  // Extends the device's present list of peers to everything that is mapped already.
  Status grant_access_again();

  // The pages that a block touches, in its order, and its offset in the first.
  std::pair<std::vector<Page>, std::size_t> pages_under(const Block& block) const;

 private:
  Block* reuse(Space& space, std::size_t size);
  Result<Placement> grow_and_place(Space& space, std::size_t size, std::size_t shortfall);
  Status grow(Space& space, std::size_t bytes, std::size_t page, std::vector<Range>& grown);
  Status release(Space& space, Range whole);

  Mapper& mapper_;
  PageTable pages_;
  ViewCache views_;
};

}  // namespace darn::core
