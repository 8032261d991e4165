#pragma once

#include <algorithm>
#include <cstdint>

#include "darn/types.h"
#include "driver/driver.hpp"

namespace darn::core {

struct Tag;

// The requests that an arena serves on the warm path.
struct WarmKey {
  StreamHandle stream{};  // a Stream::warm_name()
  darn_pool_id routed_to{};
  const Tag* tag = nullptr;
  bool watched = false;  // someone wants events
  bool plain = false;

  // The one word by which ArenasByStream finds the arena. For the usual request, which has no route or scope
  // and is not watched, it is `stream`. Any other name has a bit set that no stream's name has.
  StreamHandle name() const {
    const std::uint64_t own =
        static_cast<std::uint64_t>(stream) | std::uint64_t{watched} << 60 | std::uint64_t{plain} << 59;
    if (routed_to.high == 0 && routed_to.low == 0 && tag == nullptr) return StreamHandle{own};
    const std::uint64_t all =
        hash_bits(hash_bits(routed_to.high, 32) + routed_to.low, 60) + own + to_address(tag);
    return StreamHandle{hash_bits(all, 60) | std::uint64_t{1} << 63};
  }

  friend bool operator==(const WarmKey& one, const WarmKey& other) {
    return one.stream == other.stream && one.routed_to.high == other.routed_to.high &&
           one.routed_to.low == other.routed_to.low && one.tag == other.tag && one.watched == other.watched &&
           one.plain == other.plain;
  }
};

// Says which calls may use an arena without the steps of the slow path: requests with one WarmKey, and frees.
// Only WarmPath can allow them, but any code that holds the arena's lock may restrict them.
class Warmth {
 public:
  enum class Frees : std::uint8_t { kNone, kWatched, kPlain };

  bool has_key() const { return has_key_; }  // it is warm, or would be after polling
  bool serves(StreamHandle name) const { return name_ == name; }
  bool serves(const WarmKey& key) const { return name_ != kNobody && key_ == key; }
  bool serves_after_polling(const WarmKey& key) const { return has_key_ && key_ == key; }
  Frees frees() const { return frees_; }

  // Requests must poll the pending frees first, under the device lock. They can still skip the other steps.
  void require_polling() { name_ = kNobody; }

  void forbid_frees() { frees_ = Frees::kNone; }
  void forbid_requests() {
    name_ = kNobody;
    has_key_ = false;
  }

 private:
  friend class WarmPath;
  static constexpr StreamHandle kNobody{~std::uintptr_t{0}};

  StreamHandle name_ = kNobody;
  Frees frees_ = Frees::kNone;
  bool has_key_ = false;
  WarmKey key_;
};

// Tells whether most of an arena's recent blocks have become pending when they were freed. Each such free
// earns credit, and each request spends some. See Note [Batched frees].
class PendingRate {
 public:
  // `allocations` is the number of requests that the arena has ever served.
  void note_pending_free(std::int64_t allocations) {
    credit_ = std::min(credit_at(allocations) + kRequestsPerFree, 2 * kHigh);
    allocations_ = allocations;
  }
  bool is_high(std::int64_t allocations) const { return credit_at(allocations) >= kHigh; }

 private:
  static constexpr std::int64_t kRequestsPerFree = 2;
  static constexpr std::int64_t kHigh = 128;

  std::int64_t credit_at(std::int64_t allocations) const {
    return std::max<std::int64_t>(credit_ - (allocations - allocations_), 0);
  }

  std::int64_t credit_ = 0;
  std::int64_t allocations_ = 0;
};

}  // namespace darn::core
