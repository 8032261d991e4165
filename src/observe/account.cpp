#include "observe/account.hpp"

#include <algorithm>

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

}  // namespace

void apply(darn_gauges& reserved, const Change& change) {
  const auto bytes = static_cast<std::int64_t>(change.range.size());
  add(reserved, change.kind == Holding::kSmallSegment, change.grew ? bytes : -bytes);
}

void reset_peaks(darn_gauges& gauges) {
  for (darn_gauge* gauge : {&gauges.all, &gauges.small, &gauges.large}) gauge->peak = gauge->current;
}

void reset_totals(darn_gauges& gauges) {
  for (darn_gauge* gauge : {&gauges.all, &gauges.small, &gauges.large}) gauge->added = gauge->removed = 0;
}

Stopwatch::~Stopwatch() {
  const std::int64_t took = std::chrono::nanoseconds(Clock::now() - start_).count();
  timing_ = {.count = timing_.count + 1,
             .total_ns = timing_.total_ns + took,
             .shortest_ns = timing_.count == 0 ? took : std::min(timing_.shortest_ns, took),
             .longest_ns = std::max(timing_.longest_ns, took)};
}

Status Account::admit(std::size_t bytes) const {
  if (reserved() + expected_ + bytes <= limit_) return {};
  return {DARN_OUT_OF_MEMORY, concat("the limit of ", format_bytes(limit_), " is reached")};
}

void Account::record(const Change& change) {
  ++(change.grew ? stats_.growths : stats_.shrinks);
  apply(stats_.reserved_bytes, change);
  if (change.kind != Holding::kPages)
    add(stats_.segments, change.kind == Holding::kSmallSegment, change.grew ? 1 : -1);
  changes_.push_back(change);
}

void Account::reset_peaks() {
  core::reset_peaks(stats_.reserved_bytes);
  core::reset_peaks(stats_.segments);
}

void Account::reset_totals() {
  core::reset_totals(stats_.reserved_bytes);
  core::reset_totals(stats_.segments);
  stats_.growths = stats_.shrinks = stats_.driver_calls = stats_.stitches = stats_.hand_overs = 0;
  stats_.device_waits = stats_.recoveries = stats_.out_of_memory = 0;
  stats_.map_time = stats_.unmap_time = {};
}

}  // namespace darn::core
