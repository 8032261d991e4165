#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace darn::core {

using Address = std::uintptr_t;

// Numbers the periods of a device's time. A period ends when the Timeline records a fence or a stream's epoch
// event, or waits for the device. Memory freed in epoch E is safe for every stream once a fence that closed E
// or a later epoch has finished.
using Epoch = std::uint64_t;
inline constexpr Epoch kClean = 0;  // no work can be using it

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kGiB = 1024 * kMiB;

inline constexpr std::size_t kAlignment = 512;  // of every block's size and offset
inline constexpr std::size_t kSmallLimit = kMiB;
inline constexpr std::size_t kMaxRequest = std::size_t{1} << 48;  // beyond any device; sums cannot overflow

// Pages are whole granules, and heap memory changes streams in whole granules.
inline constexpr std::size_t kGranule = 2 * kMiB;

constexpr std::size_t less(std::size_t bytes, std::size_t taken) { return bytes > taken ? bytes - taken : 0; }
constexpr std::size_t round_down(std::size_t value, std::size_t unit) { return value / unit * unit; }
constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return round_down(value + unit - 1, unit);
}

inline constexpr std::uint64_t kHashFactor = 0x9E3779B97F4A7C15ULL;  // 2^64 over the golden ratio

// The top `bits` bits of a multiplicative hash.
constexpr std::size_t hash_bits(std::uint64_t value, unsigned bits) {
  return (value * kHashFactor) >> (64 - bits);
}

inline void* to_pointer(Address address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}
inline Address to_address(const void* pointer) { return reinterpret_cast<Address>(pointer); }

// The addresses [begin, end).
struct Range {
  Address begin = 0;
  Address end = 0;

  static constexpr Range sized(Address begin, std::size_t size) { return {begin, begin + size}; }
  constexpr bool empty() const { return end <= begin; }
  constexpr std::size_t size() const { return empty() ? 0 : end - begin; }
  constexpr bool contains(Address address) const { return begin <= address && address < end; }
  constexpr bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  constexpr Range within(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  constexpr bool overlaps(Range other) const { return !within(other).empty(); }
  constexpr Range whole_granules() const { return {round_up(begin, kGranule), round_down(end, kGranule)}; }
  friend constexpr auto operator<=>(const Range&, const Range&) = default;
};

}  // namespace darn::core
