#pragma once

#include <cstddef>

#include "heap/page_sizes.hpp"
#include "heap/view_cache.hpp"

namespace darn::core {

// Note [Time against memory]
//
// A view that serves again and again costs nothing after the first time. But where sizes never repeat, each
// stitch maps a new view, at about 40 µs a page. So a heap keeps count of the mappings that it has made for
// views, which is its debt. As the debt rises, the heap prefers growth to a stitch, up to a slack above the
// most that it has needed. The slack rises ever faster with the debt, so it soon reaches the size at which
// the program's requests fit without stitches, whatever that size is.
//
// Requests pay the debt off, at about the rate at which they save time over PyTorch's allocator. The debt
// counts mappings and requests, never seconds, so a job and its replay place their blocks alike.
class StitchBudget {
 public:
  StitchBudget(const ViewCache& views, const PageSizes& page_sizes)
      : views_(views), page_sizes_(page_sizes) {}

  // Before each plan. `requests` counts those since the last call. `need` is the heap's size, less the holes
  // that the request may use, plus `size`.
  void note_request(std::size_t requests, std::size_t size, std::size_t need);

  void spend(std::size_t mappings);
  bool is_half_spent() const;

  // What follows a trim may need less, and if next to nothing is left, it is probably other work altogether.
  void note_trim(std::size_t bytes_before, std::size_t bytes_after);

  // The size up to which the heap should grow, and not stitch, for the request that was noted last.
  // `largest_hole` leaves out the top.
  std::size_t tolerated_heap(std::size_t largest_hole) const;

  // The same once a stitch has been planned, and is known to need a view of that many `mappings`.
  std::size_t tolerated_heap_to_save(std::size_t mappings) const;

 private:
  std::size_t slack_for_debt(std::size_t added_debt = 0) const;
  bool may_form_ring(std::size_t largest_hole) const;

  const ViewCache& views_;
  const PageSizes& page_sizes_;
  std::size_t requests_ = 0;  // that have not paid for a mapping yet
  std::size_t debt_ = 0;      // in mappings
  std::size_t peak_need_ = 0;
  std::size_t earlier_need_ = 0;  // the peak without the last request
  std::size_t last_size_ = 0;
  std::size_t earlier_size_ = 0;  // of the request that was planned before the last
};

}  // namespace darn::core
