#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "base/lock.hpp"
#include "ipc/channel.hpp"

namespace darn::core {

// The importers that cache an exporter's pages, and the connections on which it recalls them. Thread-safe.
class Subscribers {
 public:
  using Recalls = std::map<Secret, std::vector<Secret>>;  // the tokens for each subscriber

  void add(const Secret& subscription, Channel channel);  // it answers the request
  bool contains(const Secret& subscription);

  // Returns the tokens that some importer still has mapped, or may have because it does not answer. Each is
  // unmapped at its last close. It waits for at most a second for an importer, and not at all for one that
  // has yet to answer an earlier recall.
  std::set<Secret> recall(const Recalls& recalls);

 private:
  struct Subscriber {
    Channel channel;
    std::size_t answers_owed = 0;  // guarded by `recall_mutex_`
  };

  void recall_from(const Secret& subscription, std::span<const Secret> tokens, std::set<Secret>& open)
      DARN_REQUIRES(recall_mutex_);

  Mutex recall_mutex_{Rank::kRecall};
  Mutex mutex_{Rank::kLeaf};
  std::map<Secret, std::shared_ptr<Subscriber>> subscribers_ DARN_GUARDED_BY(mutex_);
};

}  // namespace darn::core
