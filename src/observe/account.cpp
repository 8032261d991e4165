#include "observe/account.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace darn::core {
namespace {

void add(darn_gauges& gauges, bool small, std::int64_t amount) {
  for (darn_gauge* gauge : {&gauges.all, small ? &gauges.small : &gauges.large}) {
    gauge->current += amount;
    gauge->peak = std::max(gauge->peak, gauge->current);
    (amount > 0 ? gauge->added : gauge->removed) += std::abs(amount);
  }
}

std::array<darn_gauge*, 6> own_gauges(darn_stats& stats) {
  return {&stats.reserved_bytes.all, &stats.reserved_bytes.small, &stats.reserved_bytes.large,
          &stats.segments.all,       &stats.segments.small,       &stats.segments.large};
}

}  // namespace

Status Account::admit(std::size_t bytes) const {
  if (reserved() + expected_ + bytes <= limit_) return {};
  return {DARN_OUT_OF_MEMORY, concat("the limit of ", format_bytes(limit_), " is reached")};
}

void Account::grew(Holding kind, Range range) {
  ++stats_.growths;
  change(kind, 1, range);
}

void Account::shrank(Holding kind, Range range) {
  ++stats_.shrinks;
  change(kind, -1, range);
}

void Account::change(Holding kind, std::int64_t sign, Range range) {
  const bool small = kind == Holding::kSmallSegment;
  add(stats_.reserved_bytes, small, sign * static_cast<std::int64_t>(range.size()));
  if (kind != Holding::kPages) add(stats_.segments, small, sign);
}

void Account::reset_peaks() {
  for (darn_gauge* gauge : own_gauges(stats_)) gauge->peak = gauge->current;
}

void Account::reset_totals() {
  for (darn_gauge* gauge : own_gauges(stats_)) gauge->added = gauge->removed = 0;
  stats_.growths = stats_.shrinks = stats_.driver_calls = stats_.stitches = stats_.hand_overs = 0;
  stats_.device_waits = stats_.recoveries = stats_.out_of_memory = 0;
}

}  // namespace darn::core
