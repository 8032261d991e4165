#include "ipc/exporter.hpp"

#include <algorithm>

#include "base/system.hpp"

namespace darn::core {
namespace {

using namespace std::chrono_literals;

// Importers are served one at a time, so a stuck one must be dropped before the others lose patience.
constexpr std::chrono::milliseconds kPatience = 5s;

std::vector<PageHandle> handles_of(const std::vector<Page>& pages) {
  std::vector<PageHandle> handles(pages.size());
  std::ranges::transform(pages, handles.begin(), &Page::handle);
  return handles;
}

}  // namespace

Exporter::~Exporter() {
  if (!server_.joinable()) return;
  stopping_ = true;
  doors_.close();
  server_.join();
}

Status Exporter::start() {
  DARN_LET(name, make_secret());
  DARN_TRY(doors_.open(name));
  name_ = name;
  DARN_LET(server, start_thread([this] { serve(); }));
  server_ = std::move(server);
  return {};
}

Result<std::shared_ptr<const PagesHandle>> Exporter::offer(const std::vector<Page>& pages, Range block,
                                                           Term term) {
  const Key key = handles_of(pages);
  const Guard lock(mutex_);
  if (!server_.joinable()) DARN_TRY(start());
  if (!tokens_.contains(key)) {
    DARN_LET(token, make_secret());
    offers_[tokens_[key] = token].pages = pages;
  }
  const Secret& token = tokens_.at(key);
  Offer& offer = offers_.at(token);
  std::shared_ptr<const PagesHandle> handle = offer.holder.lock();
  if (handle == nullptr) {
    offer.holder = handle = std::make_shared<const PagesHandle>(PagesHandle{name_, token});
    offer.blocks.clear();
    offer.imports_due = 0;
  }
  if (offer.blocks.insert(block.begin).second) ++offer.imports_due;
  offer.block = block;
  offer.lasts = offer.lasts || term == Term::kWhilePagesLast;
  offer.serial = ++last_serial_;
  return handle;
}

std::vector<Secret> Exporter::tokens_over(std::span<const PageHandle> pages) const {
  std::vector<Secret> tokens;
  if (tokens_.empty()) return tokens;
  const std::set<PageHandle> wanted(pages.begin(), pages.end());
  for (const auto& [key, token] : tokens_) {
    if (std::ranges::any_of(key, [&](PageHandle page) { return wanted.contains(page); }))
      tokens.push_back(token);
  }
  return tokens;
}

Subscribers::Recalls Exporter::recalls_of(std::span<const Secret> tokens) const {
  Subscribers::Recalls recalls;
  for (const Secret& token : tokens) {
    for (const Secret& subscriber : offers_.at(token).subscribers) recalls[subscriber].push_back(token);
  }
  return recalls;
}

void Exporter::erase(const Secret& token) {
  tokens_.erase(handles_of(offers_.at(token).pages));
  offers_.erase(token);
}

void Exporter::withdraw(std::span<const PageHandle> pages) {
  Lock lock(mutex_);
  const std::vector<Secret> tokens = tokens_over(pages);
  const Subscribers::Recalls recalls = recalls_of(tokens);
  for (const Secret& token : tokens) erase(token);
  lock.unlock();
  subscribers_.recall(recalls);
}

std::optional<Range> Exporter::find_shared(std::span<const PageHandle> pages) {
  Lock lock(mutex_);
  const std::vector<Secret> tokens = tokens_over(pages);
  const Subscribers::Recalls recalls = recalls_of(tokens);
  for (const Secret& token : tokens) {
    const Offer& offer = offers_.at(token);
    if ((offer.imports_due > 0 || offer.is_untracked) && !offer.holder.expired()) return offer.block;
  }
  for (const Secret& token : tokens) offers_.at(token).is_suspended = true;
  const std::set<Secret> open = unlocked(lock, [&] { return subscribers_.recall(recalls); });
  std::optional<Range> shared;
  for (const Secret& token : tokens) {
    if (!offers_.contains(token)) continue;
    offers_.at(token).is_suspended = false;
    if (open.contains(token)) shared = offers_.at(token).block;
    if (open.empty()) erase(token);
  }
  return shared;
}

// Each round leaves room for at least as many offers as it keeps, so rounds are rare.
void Exporter::forget_old_offers() {
  constexpr std::size_t kKept = 4096;
  Lock lock(mutex_);
  if (offers_.size() <= std::max(most_offers_, 2 * kKept)) return;
  const std::uint64_t newest_old = last_serial_ - kKept;
  const auto is_old = [newest_old](const Offer& offer) {
    return offer.serial <= newest_old && offer.holder.expired();
  };
  std::vector<Secret> tokens;
  for (const auto& [token, offer] : offers_) {
    if (is_old(offer)) tokens.push_back(token);
  }
  const Subscribers::Recalls recalls = recalls_of(tokens);
  const std::set<Secret> open = unlocked(lock, [&] { return subscribers_.recall(recalls); });
  // An importer may have come for an offer meanwhile, so those that are erased are recalled once more.
  std::erase_if(tokens, [&](const Secret& token) DARN_REQUIRES(mutex_) {
    return open.contains(token) || !offers_.contains(token) || !is_old(offers_.at(token));
  });
  const Subscribers::Recalls last_recalls = recalls_of(tokens);
  for (const Secret& token : tokens) erase(token);
  most_offers_ = 2 * offers_.size();
  lock.unlock();
  subscribers_.recall(last_recalls);
}

Result<Exporter::Offer*> Exporter::take_up(const ImportRequest& request, bool is_new_import) {
  const auto found = offers_.find(request.token);
  if (found == offers_.end() || found->second.is_suspended ||
      (!found->second.lasts && found->second.holder.expired()))
    return Status(DARN_UNAVAILABLE, "the exporting process has freed that memory, or has put it to sleep");
  Offer& offer = found->second;
  if (is_new_import && offer.imports_due > 0) --offer.imports_due;
  if (request.subscription == Secret{}) offer.is_untracked = true;
  if (offer.subscribers.insert(request.subscription).second)
    std::erase_if(offer.subscribers, [this](const Secret& known) { return !subscribers_.contains(known); });
  return &offer;
}

// The lock keeps the offer, and so its pages, alive while the driver reads them.
Result<Batch> Exporter::export_batch(const ImportRequest& request, std::size_t first_page) {
  const Guard lock(mutex_);
  DARN_LET(offer, take_up(request, first_page == 0));
  Batch batch;
  for (std::size_t i = 0; i < offer->pages.size(); ++i) {
    const Page& page = offer->pages[i];
    batch.total_bytes += page.home.size();
    if (i < first_page || batch.pages.size() == Batch::kMostPages) continue;
    DARN_LET(shared, device_.export_page(page.handle, page.home.size()));
    batch.pages.push_back(std::move(shared));
  }
  return batch;
}

// The importer asks for each batch, so few descriptors are in flight at a time.
void Exporter::answer(Channel channel) {
  for (std::size_t sent = 0;;) {
    const Result<ImportRequest> request = channel.receive_request();
    if (!request.ok()) return;
    if (request->kind == ImportRequest::Kind::kSubscribe)
      return subscribers_.add(request->subscription, std::move(channel));
    if (request->kind == ImportRequest::Kind::kConfirm) {
      Lock lock(mutex_);
      const Status verdict = take_up(*request, true).take_status();
      lock.unlock();
      return channel.send_verdict(verdict).ignore();
    }
    const Result<Batch> batch = export_batch(*request, sent);
    if ((batch.ok() && batch->pages.empty()) || !channel.send_batch(batch).ok() || !batch.ok()) return;
    sent += batch->pages.size();
  }
}

void Exporter::serve() {
  while (!stopping_) {
    if (Result<Channel> channel = Channel::accept(doors_.await_caller(), kPatience); channel.ok()) {
      answer(std::move(*channel));
    } else {
      std::this_thread::sleep_for(1ms);  // the cause may last, as a lack of descriptors does
    }
  }
}

}  // namespace darn::core
