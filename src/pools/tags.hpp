#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "base/units.hpp"

namespace darn::core {

// Note [Tags]
//
// Memory sleeps by whole pages, so a tag owns whole pools: one of its own, which stands in for the default
// pool, and each private pool that it was the first to use. Asleep, a pool keeps its addresses, blocks and
// views, and only its pages are missing. So frees and trims go on as ever, and a graph finds its addresses
// again after waking.

inline constexpr std::uint64_t kTagPools = ~std::uint64_t{1};  // the high half of their ids

struct Tag {
  std::string name;
  darn_pool_id pool{};
  std::atomic<bool> asleep{false};
  std::vector<Address> backups;  // pinned blocks; guarded by whoever serializes sleeping and waking
};

// The tags of a process, and each thread's scopes. Thread-safe, and takes no other lock. Tags never go away.
class Tags {
 public:
  Status begin(std::string_view name);
  Status end();

  bool any_scope_is_open() const { return open_scopes_.load(std::memory_order_relaxed) > 0; }
  const Tag* current();  // of this thread, or null
  Result<Tag*> find(std::string_view name);

 private:
  std::atomic<int> open_scopes_{0};
  std::mutex mutex_;
  std::map<std::string, Tag, std::less<>> tags_;
  std::map<std::uint64_t, std::vector<const Tag*>> scopes_;  // by thread_serial()
};

}  // namespace darn::core
