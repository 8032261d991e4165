#pragma once

#include <array>
#include <atomic>
#include <cstddef>

// The part of a device's heap that CuPy's arrays take. CuPy's limit is on that part alone, as it is under
// CuPy's own pool.
class CupyShare {
 public:
  // CuPy's pool rounds sizes in the same way.
  static std::size_t rounded(std::size_t size) { return size + (-size & 511); }

  static CupyShare& of(int device) {
    static std::array<CupyShare, 256> shares;
    return shares.at(static_cast<std::size_t>(device));
  }

  // Returns false, and counts nothing, if `bytes` more would pass the limit.
  bool take(std::size_t bytes) {
    const std::size_t most = limit.load(std::memory_order_relaxed);
    if (const std::size_t before = used_.fetch_add(bytes);
        most == 0 || (bytes <= most && before <= most - bytes))
      return true;
    give_back(bytes);
    return false;
  }
  void give_back(std::size_t bytes) { used_ -= bytes; }
  std::size_t used() const { return used_; }

  std::atomic<std::size_t> limit{0};  // 0 means none

 private:
  std::atomic<std::size_t> used_{0};
};
