#include "ipc/subscriptions.hpp"

#include "base/system.hpp"

namespace darn::core {

std::optional<Secret> Subscriptions::find(const Secret& exporter) const {
  for (const Subscription& known : subscriptions_) {
    if (known.exporter == exporter && !known.has_ended) return known.name;
  }
  return std::nullopt;
}

Result<Secret> Subscriptions::subscribe(const Secret& exporter) {
  Lock lock(mutex_);
  if (const std::optional<Secret> known = find(exporter)) return *known;
  lock.unlock();
  DARN_LET(name, make_secret());
  DARN_LET(channel, Channel::connect(exporter, patience_));
  DARN_TRY(channel.send_request({.subscription = name, .kind = ImportRequest::Kind::kSubscribe}));
  DARN_LET(refusal, channel.receive_refusal());
  if (refusal) return Secret{};

  lock.lock();
  if (const std::optional<Secret> known = find(exporter)) return *known;  // another thread was faster
  std::erase_if(subscriptions_, [](Subscription& old) {
    if (!old.has_returned) return false;
    old.thread.join();
    return true;
  });
  Subscription& added = subscriptions_.emplace_back();
  added.exporter = exporter;
  added.name = name;
  added.channel = std::move(channel);
  Result<std::thread> thread = start_thread([this, &added] { follow(added); });
  if (!thread.ok()) {
    subscriptions_.pop_back();
    return thread.take_status();
  }
  added.thread = std::move(*thread);
  return name;
}

// What could not be unmapped at its recall is tried again each second, since its close may have come during a
// capture.
void Subscriptions::follow(Subscription& subscription) {
  constexpr std::chrono::milliseconds kNoLimit{-1};
  Channel& channel = subscription.channel;
  for (std::vector<Secret> left;;) {
    if (!channel.await_message(left.empty() ? kNoLimit : std::chrono::seconds(1))) {
      left = recall_(subscription.exporter, &left);
      continue;
    }
    const Result<std::vector<Secret>> tokens = channel.receive_tokens();
    if (!tokens.ok()) break;
    const std::vector<Secret> mapped = recall_(subscription.exporter, &*tokens);
    left.insert(left.end(), mapped.begin(), mapped.end());
    if (!channel.send_tokens(mapped).ok()) break;
  }
  subscription.has_ended = true;
  channel.hang_up();
  recall_(subscription.exporter, nullptr);
  subscription.has_returned = true;
}

void Subscriptions::end_all() {
  for (Subscription& subscription : subscriptions_) {
    subscription.channel.hang_up();
    subscription.thread.join();
  }
}

}  // namespace darn::core
