#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <thread>
#include <vector>

#include "base/lock.hpp"
#include "heap/page_store.hpp"
#include "ipc/sockets.hpp"
#include "ipc/subscribers.hpp"

namespace darn::core {

// Serves one device's pages to other processes; see Note [Sharing]. Its thread starts with the first offer.
// Thread-safe. Only offer() may be called under a device's lock, because the others wait for other processes.
class Exporter {
 public:
  // How long an offer can be imported: while the result of offer() lives, or until any of its pages is
  // released.
  enum class Term : bool { kWhileHeld, kWhilePagesLast };

  explicit Exporter(DriverDevice& device) : device_(device) {}
  ~Exporter();
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;

  // Offers of the same pages have one handle, so an importer maps them once. `block` is only for messages.
  Result<std::shared_ptr<const PagesHandle>> offer(const std::vector<Page>& pages, Range block, Term term);

  // Call it before `pages` are released. It ends their offers, and has importers drop what they have cached.
  void withdraw(std::span<const PageHandle> pages);

  // Has importers drop what they have cached of `pages`. Returns a block in them that an importer still has
  // open, or that is held and has never been imported. If there is none, their offers end.
  std::optional<Range> find_shared(std::span<const PageHandle> pages);

  // Bounds the number of offers, by withdrawing the oldest that nobody holds or has open.
  void forget_old_offers();

 private:
  using Key = std::vector<PageHandle>;

  struct Offer {
    std::vector<Page> pages;
    Range block;
    std::weak_ptr<const PagesHandle> holder;
    bool lasts = false;         // some offer() was for kWhilePagesLast
    bool is_suspended = false;  // while find_shared() asks the importers
    bool is_untracked = false;  // an importer has it that will not say when it lets go

    // Each block that is offered makes one import due. A block that is offered again does not, because a
    // receiver that still has it open will not ask.
    std::set<Address> blocks;
    std::size_t imports_due = 0;

    std::uint64_t serial = 0;
    std::set<Secret> subscribers;  // that may have it mapped
  };

  Status start() DARN_REQUIRES(mutex_);
  void serve();
  void answer(Channel channel);
  Result<Offer*> take_up(const ImportRequest& request, bool is_new_import) DARN_REQUIRES(mutex_);
  Result<Batch> export_batch(const ImportRequest& request, std::size_t first_page);
  std::vector<Secret> tokens_over(std::span<const PageHandle> pages) const DARN_REQUIRES(mutex_);
  Subscribers::Recalls recalls_of(std::span<const Secret> tokens) const DARN_REQUIRES(mutex_);
  void erase(const Secret& token) DARN_REQUIRES(mutex_);

  DriverDevice& device_;
  Subscribers subscribers_;
  Mutex mutex_{Rank::kExporter};
  std::map<Secret, Offer> offers_ DARN_GUARDED_BY(mutex_);  // by token
  std::map<Key, Secret> tokens_ DARN_GUARDED_BY(mutex_);
  std::uint64_t last_serial_ DARN_GUARDED_BY(mutex_) = 0;
  std::size_t most_offers_ DARN_GUARDED_BY(mutex_) = 0;
  Secret name_ DARN_GUARDED_BY(mutex_){};
  Doors doors_;
  std::atomic<bool> stopping_{false};
  std::thread server_ DARN_GUARDED_BY(mutex_);
};

}  // namespace darn::core
