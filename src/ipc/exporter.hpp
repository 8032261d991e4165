#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "heap/mapper.hpp"
#include "ipc/channel.hpp"

namespace darn::core {

// Serves one device's pages to other processes; see Note [Sharing]. Its thread starts with the first offer.
// Thread-safe, and takes no other lock.
class Exporter {
 public:
  explicit Exporter(Device& device) : device_(device) {}
  ~Exporter();
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;

  // The pages can be imported while the result lives, and must not be released before it is dropped. Offers
  // of the same pages share one handle, so an importer maps them once.
  Result<std::shared_ptr<const PagesHandle>> offer(const std::vector<Page>& pages);

 private:
  using Key = std::vector<PageHandle>;

  Status start();
  void serve();
  Result<Batch> export_batch(const Secret& token, std::size_t first_page);
  void withdraw(const Secret& token, const Key& key);

  Device& device_;
  std::mutex mutex_;
  std::map<Secret, std::vector<Page>> pages_by_token_;
  std::map<Key, std::weak_ptr<const PagesHandle>> offers_;
  Secret name_{};
  Descriptor listener_;
  std::atomic<bool> stopping_{false};
  std::thread server_;
};

}  // namespace darn::core
