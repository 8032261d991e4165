#include "allocator/host_share.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace darn::core {
namespace {

std::size_t reserve_of(const HostMemory& memory) {
  return std::clamp(memory.total / 10, 256 * kMiB, 16 * kGiB);
}

}  // namespace

std::size_t HostShare::most() const {
  const HostMemory memory = read_();
  return round_down(less(memory.total, reserve_of(memory)) / ranks_, kGranule);
}

// Ranks tend to overflow at the same moment, and each may be creating a page that the kernel does not count
// yet. Every rank asks again before each page, so it is enough to leave room for one page of each.
Status HostShare::admit(std::size_t bytes) const {
  constexpr std::size_t kLargePage = 256 * kMiB;
  const HostMemory memory = read_();
  const std::size_t kept = reserve_of(memory) + (ranks_ - 1) * std::min(bytes, kLargePage);
  if (bytes + kept <= memory.lockable) return {};
  return {DARN_OUT_OF_MEMORY, concat(memory.in_container ? "the container" : "the machine", " has only ",
                                     format_bytes(memory.lockable), " of memory available, of which ",
                                     format_bytes(kept), " must stay free")};
}

}  // namespace darn::core
