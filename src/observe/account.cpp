#include "observe/account.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace darn::core {

void adjust(darn_gauges& gauges, bool small, std::int64_t amount) {
  for (darn_gauge* gauge : {&gauges.all, small ? &gauges.small : &gauges.large}) {
    gauge->current += amount;
    gauge->peak = std::max(gauge->peak, gauge->current);
    (amount > 0 ? gauge->added : gauge->removed) += std::abs(amount);
  }
}

void apply(darn_gauges& reserved, const Change& change) {
  const auto bytes = static_cast<std::int64_t>(change.range.size());
  adjust(reserved, change.kind == Holding::kSmallSegment, change.grew ? bytes : -bytes);
}

void reset_peaks(darn_gauges& gauges) {
  for (darn_gauge* gauge : {&gauges.all, &gauges.small, &gauges.large}) gauge->peak = gauge->current;
}

void reset_totals(darn_gauges& gauges) {
  for (darn_gauge* gauge : {&gauges.all, &gauges.small, &gauges.large}) gauge->added = gauge->removed = 0;
}

void reset_peaks(darn_stats& stats) {
  reset_peaks(stats.reserved_bytes);
  reset_peaks(stats.segments);
}

void reset_totals(darn_stats& stats) {
  reset_totals(stats.reserved_bytes);
  reset_totals(stats.segments);
  stats = {.reserved_bytes = stats.reserved_bytes,
           .segments = stats.segments,
           .views = stats.views,
           .view_bytes = stats.view_bytes};
}

void add_time(darn_timing& timing, Clock::time_point start) {
  const std::int64_t took = std::chrono::nanoseconds(Clock::now() - start).count();
  timing = {.count = timing.count + 1,
            .total_ns = timing.total_ns + took,
            .shortest_ns = timing.count == 0 ? took : std::min(timing.shortest_ns, took),
            .longest_ns = std::max(timing.longest_ns, took)};
}

Status Account::admit(std::size_t bytes, Device& device) const {
  if (reserved() + expected_ + bytes > limit_)
    return {DARN_OUT_OF_MEMORY, concat("the limit of ", format_bytes(limit_), " is reached")};
  if (headroom_ == 0) return {};
  const Result<MemoryInfo> memory = device.memory_info();
  if (!memory.ok() || memory->free >= expected_ + bytes + headroom_) return {};
  return {DARN_OUT_OF_MEMORY, concat("the headroom of ", format_bytes(headroom_), " must stay free")};
}

void Account::record(const Change& change) {
  apply(stats_.reserved_bytes, change);
  if (change.kind != Holding::kPages) {
    adjust(stats_.segments, change.kind == Holding::kSmallSegment, change.grew ? 1 : -1);
  } else if (!changes_.empty() && changes_.back().action() == change.action()) {
    Range& last = changes_.back().range;
    if (last.end == change.range.begin || change.range.end == last.begin) {
      last = {std::min(last.begin, change.range.begin), std::max(last.end, change.range.end)};
      return;
    }
  }
  ++(change.grew ? stats_.growths : stats_.shrinks);
  changes_.push_back(change);
}

}  // namespace darn::core
