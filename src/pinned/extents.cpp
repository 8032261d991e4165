#include "pinned/extents.hpp"

#include <algorithm>
#include <utility>

namespace darn::core {

Extents take_extents(Extents& from, std::size_t bytes) {
  Extents taken;
  while (bytes > 0 && !from.empty()) {
    const Range part = taken.emplace_back(Range::sized(from.back().begin, bytes).within(from.back()));
    bytes -= part.size();
    from.back().begin = part.end;
    if (from.back().empty()) from.pop_back();
  }
  return taken;
}

void add_extents(Extents& to, const Extents& more) {
  Extents all = std::exchange(to, {});
  all.insert(all.end(), more.begin(), more.end());
  std::ranges::sort(all);
  for (const Range extent : all) {
    if (to.empty() || to.back().end != extent.begin) to.push_back(extent);
    to.back().end = extent.end;
  }
}

std::size_t total_size(const Extents& extents) {
  std::size_t total = 0;
  for (const Range extent : extents) total += extent.size();
  return total;
}

}  // namespace darn::core
