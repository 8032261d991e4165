#pragma once

#include <chrono>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/cleanup.hpp"
#include "base/gate.hpp"
#include "base/lock.hpp"
#include "ipc/subscriptions.hpp"
#include "streams/timeline.hpp"

namespace darn::core {

// The memory of other processes that is mapped on one device; see Note [Sharing]. Thread-safe. Call it with
// no other lock held: it waits for other processes and for the device.
class Importer {
 public:
  Importer(Gate& gate, Timeline& timeline, std::chrono::milliseconds patience);
  ~Importer();  // the device must be idle
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;

  Result<Address> import(std::string_view handle);
  Status close(Address base);

  // What an open import of pages has returned, if `address` lies in it.
  std::optional<DriverListener::Allocation> find(Address address);

  // Unmaps the imports that nobody has open, but for those that are cached. A capture postpones that, since
  // it needs a device-wide wait.
  Status unmap_closed();

  Status grant_access_again();

 private:
  struct Opening {
    std::size_t size = 0;
    int count = 0;
  };

  // A plain segment, or pages.
  struct Import {
    std::string segment_handle;
    Address segment = 0;

    PagesHandle handle;
    Range addresses;
    std::vector<Range> mappings;
    std::vector<PageHandle> pages;

    std::map<Address, Opening> openings;
    int users = 0;           // the openings, and the threads that are about to add one
    bool is_mapped = false;  // until then, only the thread that maps it touches the three members above
    bool may_stay = false;   // after its last close, because the exporter will recall it
    Epoch closed_in = kClean;
    std::uint64_t serial = 0;
  };
  using Imports = std::list<Import>;

  Result<Address> import_segment(std::string_view handle);
  Result<Address> import_pages(const PagesHandle& handle);
  Status confirm(const PagesHandle& handle, const Secret& subscription);
  Status map_pages(const Secret& subscription, Import& import);
  std::vector<Secret> recall(const Secret& exporter, const std::vector<Secret>* tokens);
  void bound_cache() DARN_REQUIRES(mutex_);
  void unmap_unwanted(Epoch finished) DARN_REQUIRES(mutex_);
  void unmap(const Import& import) DARN_REQUIRES(mutex_);

  Gate& gate_;
  Timeline& timeline_;
  DriverDevice& device_;
  const std::chrono::milliseconds patience_;
  Mutex mutex_{Rank::kImporter};
  Cleanup cleanup_ DARN_GUARDED_BY(mutex_);
  Imports imports_ DARN_GUARDED_BY(mutex_);  // the most recently opened first
  std::uint64_t last_serial_ DARN_GUARDED_BY(mutex_) = 0;
  Subscriptions subscriptions_;
};

}  // namespace darn::core
