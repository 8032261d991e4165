#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/lock.hpp"
#include "base/result.hpp"
#include "base/units.hpp"
#include "pools/scopes.hpp"

namespace darn::core {

// Note [Tags]
//
// Sleeping releases whole pages, so blocks of different tags must never share a page. A tag therefore owns
// whole pools: one pool of its own, which takes the place of the default pool for its requests, and each
// private pool that it was the first to use. A sleeping pool keeps its addresses, blocks and views, and lacks
// only its pages. So frees and trims work as usual, and a graph's addresses are valid again after the wake.

struct Tag {
  std::string name;
  darn_pool_id pool{};
  std::atomic<bool> asleep{false};
  std::vector<Address> backups;  // pinned blocks; guarded by whoever serializes sleeping and waking
};

class Tags;

// A tag that a thread has begun, and the one that it had begun before.
struct BegunTag {
  const Tags* owner;
  const Tag* tag;
  const BegunTag* outer;

  friend auto operator<=>(const BegunTag&, const BegunTag&) = default;
};

// The tags of a process, and the ones that each thread has begun. Thread-safe. Tags never go away.
class Tags {
 public:
  explicit Tags(Scopes& scopes) : scopes_(scopes) {}
  ~Tags();
  Tags(const Tags&) = delete;
  Tags& operator=(const Tags&) = delete;

  Status begin(std::string_view name);
  Status end();

  const Tag* current() const;  // of this thread, or null; it takes no lock
  Result<Tag*> find(std::string_view name);

 private:
  Scopes& scopes_;
  Mutex mutex_{Rank::kLeaf};
  std::map<std::string, Tag, std::less<>> tags_ DARN_GUARDED_BY(mutex_);
  // Threads share these and own none, so a thread that ends inside a tag leaks nothing.
  std::set<BegunTag> nestings_ DARN_GUARDED_BY(mutex_);
};

}  // namespace darn::core
