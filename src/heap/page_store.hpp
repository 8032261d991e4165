#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/cleanup.hpp"
#include "base/result.hpp"
#include "driver/driver.hpp"
#include "observe/driver_meter.hpp"

namespace darn::core {

struct Page {
  enum class State : std::uint8_t { kMapped, kUnmapped, kReleased };  // the last two only while it sleeps

  Range home;  // its addresses in the heap
  PageHandle handle;
  State state = State::kMapped;
  Address backup = 0;                    // of its contents, in pinned memory
  std::uint64_t serial = next_serial();  // unlike the handle, no later page gets it

  static std::uint64_t next_serial();
};

// Mappings, pages and addresses that a heap has removed from its tables, and that PageStore::dispose() has
// yet to give back to the driver.
struct Disposal {
  std::vector<Range> mappings;
  std::vector<PageHandle> pages;  // mapped nowhere once `mappings` are gone
  std::vector<Range> addresses;
};

// Creates, maps, unmaps and releases the pages of one device. A step of several driver calls that fails
// midway is undone. Thread-safe. These calls are slow, so they are made with no device or arena lock held.
class PageStore {
 public:
  // It is called, with no lock held, before pages are released.
  using BeforeRelease = std::function<void(std::span<const PageHandle>)>;

  PageStore(DriverDevice& device, DriverMeter& meter, BeforeRelease before_release = {})
      : device_(device), meter_(meter), before_release_(std::move(before_release)) {}
  // It is called before each page is created, with the bytes that the growth still needs, and may refuse.
  using Admit = std::function<Status(std::size_t)>;
  PageStore(DriverDevice& device, DriverMeter& meter, PageFlags flags, Admit admit = {})
      : device_(device), meter_(meter), admit_(std::move(admit)), flags_(flags) {}

  // Must succeed once before anything else is called. It finds out whether pages work on this device.
  Status prepare();
  PageFlags flags() const { return flags_; }
  DriverMeter& meter() { return meter_; }
  DriverDevice& device() const { return device_; }

  // Backs `range` with new pages of at most `page_size`.
  Result<std::vector<Page>> create(Range range, std::size_t page_size);
  Result<PageHandle> create_unmapped(std::size_t size);

  // Maps `pages` side by side at the start of `extent` new addresses, or at the `end` of a view's pages.
  Result<Address> map_view(std::span<const Page> pages, std::size_t extent);
  Status lengthen_view(Address end, std::span<const Page> pages);
  Status map_side_by_side(Address address, std::span<const Page> pages);
  Status unmap(Range mapping);

  // Gives everything in `disposal` back to the driver. If the driver refuses a step, that step and the later
  // ones are queued. They are tried again before the next mapping, and by retry_cleanup(), which returns the
  // error if the driver still refuses.
  void dispose(const Disposal& disposal);
  Status retry_cleanup();

 private:
  Status choose_flags();
  Status try_flags(PageFlags flags);
  Result<std::vector<Page>> create_and_map(Range range, std::size_t page_size);
  DriverDevice& counted();

  DriverDevice& device_;
  DriverMeter& meter_;
  const BeforeRelease before_release_;
  const Admit admit_;
  std::atomic<PageFlags> flags_{};
  Mutex probe_mutex_{Rank::kProbe};
  bool is_prepared_ DARN_GUARDED_BY(probe_mutex_) = false;
  Mutex mutex_{Rank::kPageStore};
  Cleanup cleanup_ DARN_GUARDED_BY(mutex_);
};

}  // namespace darn::core
