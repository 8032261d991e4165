#include "ipc/subscribers.hpp"

#include <algorithm>

namespace darn::core {

// A subscriber that has exited is otherwise noticed only at a recall.
void Subscribers::add(const Secret& subscription, Channel channel) {
  if (!channel.send_verdict({}).ok()) return;
  channel.set_patience({});
  const Guard lock(mutex_);
  std::erase_if(subscribers_, [](const auto& entry) { return entry.second->channel.has_ended(); });
  subscribers_[subscription] = std::make_shared<Subscriber>(Subscriber{std::move(channel)});
}

bool Subscribers::contains(const Secret& subscription) {
  const Guard lock(mutex_);
  return subscribers_.contains(subscription);
}

std::set<Secret> Subscribers::recall(const Recalls& recalls) {
  std::set<Secret> open;
  if (recalls.empty()) return open;
  const Guard lock(recall_mutex_);
  for (const auto& [subscription, tokens] : recalls) {
    for (std::size_t first = 0; first < tokens.size(); first += Channel::kMostTokens) {
      const std::size_t count = std::min(Channel::kMostTokens, tokens.size() - first);
      recall_from(subscription, std::span(tokens).subspan(first, count), open);
    }
  }
  return open;
}

// If a recall cannot even be queued, the connection is ended. The importer then drops everything when it next
// runs.
void Subscribers::recall_from(const Secret& subscription, std::span<const Secret> tokens,
                              std::set<Secret>& open) {
  Lock lock(mutex_);
  if (!subscribers_.contains(subscription)) return;
  const std::shared_ptr<Subscriber> subscriber = subscribers_.at(subscription);
  lock.unlock();

  auto& [channel, owed] = *subscriber;
  if (!channel.send_tokens(tokens).ok()) channel.hang_up();
  for (++owed; channel.await_message(std::chrono::seconds(owed == 1 ? 1 : 0));) {
    const Result<std::vector<Secret>> answer = channel.receive_tokens();
    if (!answer.ok()) {
      lock.lock();
      subscribers_.erase(subscription);
      return;
    }
    if (--owed > 0) continue;
    std::ranges::copy_if(tokens, std::inserter(open, open.end()), [&](const Secret& token) {
      return std::ranges::find(*answer, token) != answer->end();
    });
    return;
  }
  open.insert(tokens.begin(), tokens.end());
}

}  // namespace darn::core
