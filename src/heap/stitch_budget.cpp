#include "heap/stitch_budget.hpp"

#include <algorithm>

namespace darn::core {
namespace {

// This many mappings take about a quarter of a second.
constexpr std::size_t kFullDebt = 6000;

}  // namespace

// A request is planned again after it has taken over other streams' holes. Its need is then lower, and only
// that last figure may count.
void StitchBudget::note_request(std::size_t requests, std::size_t size, std::size_t need) {
  constexpr std::size_t kRequestsPerMapping = 64;
  if (requests > 0) {
    earlier_size_ = last_size_;
    earlier_need_ = peak_need_;
  }
  last_size_ = size;
  requests_ += requests;
  debt_ -= std::min(debt_, requests_ / kRequestsPerMapping);
  requests_ %= kRequestsPerMapping;
  peak_need_ = std::max(earlier_need_, need);
}

// On a full card the heap stitches without limit. The debt is capped, so that it can be paid off afterwards.
void StitchBudget::spend(std::size_t mappings) { debt_ = std::min(debt_ + mappings, 2 * kFullDebt); }

bool StitchBudget::is_half_spent() const { return debt_ >= kFullDebt / 2; }

void StitchBudget::note_trim(std::size_t bytes_before, std::size_t bytes_after) {
  peak_need_ = earlier_need_ = 0;
  if (bytes_after < bytes_before / 8) debt_ = 0;
}

// A quarter of the full debt brings no slack. The slack is then 2% at half of it, 8% at three quarters, and
// without bound at the end. Views that hold blocks are saving memory right now, so their mappings do not
// count. Small pages take time too, so a heap that has many of them reaches the full debt sooner.
std::size_t StitchBudget::slack_for_debt(std::size_t added_debt) const {
  const std::size_t full = kFullDebt - page_sizes_.extra_pages() * 7 / 5;
  const std::size_t free = full / 4;
  if (debt_ <= free) return 0;
  const std::size_t wasted = std::clamp(less(debt_, views_.mappings_in_use()) + added_debt, free, full - 1);
  return peak_need_ / 25 * (wasted - free) / (full - wasted);
}

// A hole that is only a little too small suggests a cache that grows by copying, as with torch.cat. Its
// blocks are freed in the order in which they were made. Given two blocks of slack, each hole merges with the
// next, and the blocks move round the heap in a ring without a driver call. One stitch would upset that order
// for good.
//
// Other programs have such holes by chance, and would lose the slack for nothing. So the hole, and the
// request that was planned before this one, must both be very nearly this size. A rougher match will do if
// the slack is cheap, or if stitches have already shown that sizes do not repeat.
bool StitchBudget::may_form_ring(std::size_t largest_hole) const {
  constexpr std::size_t kCheapBlock = 16 * kMiB;
  const std::size_t size = last_size_;
  const auto is_within = [size](std::size_t other, std::size_t share) {
    return size - other <= size / share;
  };
  if (size > peak_need_ / 4 || !is_within(std::min(largest_hole, size), 4)) return false;
  if (size <= kCheapBlock || (debt_ > kFullDebt / 6 && size <= peak_need_ / 16)) return true;
  return is_within(std::min(largest_hole, size), 32) && earlier_size_ <= size && is_within(earlier_size_, 16);
}

std::size_t StitchBudget::tolerated_heap(std::size_t largest_hole) const {
  const std::size_t two_blocks = 2 * (last_size_ + last_size_ / 16 + kGranule);
  const std::size_t slack = std::max(slack_for_debt(), may_form_ring(largest_hole) ? two_blocks : 0);
  return slack == 0 ? 0 : peak_need_ + slack;
}

// One stitch of small pages can cost as much as dozens from large ones, and saves no more. Once there is
// slack, sizes evidently do not repeat, so more stitches like this one will follow. It is therefore judged
// by the debt that a dozen would bring, which keeps the rest of the budget for the cheap ones.
std::size_t StitchBudget::tolerated_heap_to_save(std::size_t mappings) const {
  constexpr std::size_t kExpectedAlike = 12;
  return slack_for_debt() == 0 ? 0 : peak_need_ + slack_for_debt(kExpectedAlike * mappings);
}

}  // namespace darn::core
