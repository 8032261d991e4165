#pragma once

#include <functional>
#include <list>
#include <thread>
#include <vector>

#include "base/lock.hpp"
#include "ipc/channel.hpp"

namespace darn::core {

// The exporters that will tell an importer before they release pages; see Note [Sharing]. Each has a thread
// that waits for its recalls. Thread-safe.
class Subscriptions {
 public:
  // Returns those of `tokens` that are still mapped. They are null if the exporter has gone.
  using Recall =
      std::function<std::vector<Secret>(const Secret& exporter, const std::vector<Secret>* tokens)>;

  Subscriptions(std::chrono::milliseconds patience, Recall recall)
      : patience_(patience), recall_(std::move(recall)) {}

  // Returns the name of the subscription to `exporter`, which it makes if need be, or zero if that refuses.
  Result<Secret> subscribe(const Secret& exporter);

  // Waits for the threads. No other call may be under way, and none may follow.
  void end_all() DARN_UNCHECKED;

 private:
  struct Subscription {
    Secret exporter;
    Secret name;
    Channel channel;
    std::atomic<bool> has_ended{false};
    std::atomic<bool> has_returned{false};
    std::thread thread;
  };

  void follow(Subscription& subscription);
  std::optional<Secret> find(const Secret& exporter) const DARN_REQUIRES(mutex_);

  const std::chrono::milliseconds patience_;
  const Recall recall_;
  Mutex mutex_{Rank::kLeaf};
  std::list<Subscription> subscriptions_ DARN_GUARDED_BY(mutex_);
};

}  // namespace darn::core
