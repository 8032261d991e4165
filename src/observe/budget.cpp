#include "observe/budget.hpp"

#include "base/text.hpp"

namespace darn::core {

Status Budget::check(std::size_t bytes, std::size_t margin) const {
  const auto reserved = static_cast<std::size_t>(stats_.reserved_bytes.all.current);
  if (reserved + granted_ + bytes > limit_) return refusal();
  const std::size_t kept_free = std::max(headroom_, margin);
  if (kept_free == 0) return {};
  const Result<MemoryInfo> memory = device_.memory_info();
  if (!memory.ok() || memory->free >= granted_ + bytes + kept_free) return {};
  return {DARN_OUT_OF_MEMORY, concat("the headroom of ", format_bytes(kept_free), " must stay free")};
}

Status Budget::refusal() const {
  return {DARN_OUT_OF_MEMORY, concat(name_of_limit_, " of ", format_bytes(limit_), " is reached")};
}

std::size_t Budget::room(std::size_t margin) const {
  const Result<MemoryInfo> memory = device_.memory_info();
  const std::size_t on_card = less(memory.ok() ? memory->free : total_, std::max(headroom_, margin));
  return std::min(on_card, less(limit_, static_cast<std::size_t>(stats_.reserved_bytes.all.current)));
}

bool Budget::has_room(std::size_t bytes, std::size_t least_share) const {
  constexpr std::size_t kMarginShare = 32;
  const Result<MemoryInfo> memory = device_.memory_info();
  if (!memory.ok()) return false;
  const auto reserved = static_cast<std::size_t>(stats_.reserved_bytes.all.current);
  const std::size_t share = std::min(limit_, reserved + memory->free - std::min(memory->free, headroom_));
  return share >= least_share && reserved + granted_ + bytes <= share - share / kMarginShare;
}

void Budget::charge(const Change& change) {
  apply(stats_.reserved_bytes, change);
  if (change.kind != Holding::kPages) adjust(stats_.segments, change.small, change.grew ? 1 : -1);
  ++(change.grew ? stats_.growths : stats_.shrinks);
}

}  // namespace darn::core
