#pragma once

#include <span>
#include <vector>

#include "base/cleanup.hpp"
#include "base/result.hpp"
#include "driver/driver.hpp"
#include "observe/account.hpp"

namespace darn::core {

struct Page {
  enum class State : std::uint8_t { kMapped, kUnmapped, kReleased };  // the last two only while it sleeps

  Range home;
  PageHandle handle;
  State state = State::kMapped;
  Address backup = 0;  // of its contents, in pinned memory
};

// Makes a device's virtual memory calls: counts them, and undoes a step of several calls that fails midway.
// The device lock guards it.
class Mapper {
 public:
  // Finds the richest flags with which a page really can be created, mapped and opened. Drivers advertise
  // some that they then refuse.
  static Result<PageFlags> probe(Device& device);

  Mapper(Device& device, Account& account, PageFlags flags)
      : device_(device), account_(account), flags_(flags) {}

  Device& device() { return device_; }
  Account& account() { return account_; }
  PageFlags flags() const { return flags_; }

  // Backs `range` with new pages of at most `page_size`.
  Result<std::vector<Page>> create(Range range, std::size_t page_size);
  Result<PageHandle> create_unmapped(std::size_t size);

  // Maps `pages`, which add up to `extent`, side by side at new addresses.
  Result<Address> map_view(std::span<const Page> pages, std::size_t extent);
  Status map_side_by_side(Address address, std::span<const Page> pages);
  Status unmap(Range mapping);

  // If the driver refuses one of these three, it is tried again before the next mapping, and by
  // retry_cleanup().
  void release(PageHandle page);  // it must be unmapped everywhere
  void abandon_mapping(Range mapping);
  void abandon_addresses(Range addresses);
  Status retry_cleanup() { return cleanup_.retry(); }

 private:
  Device& counted();

  Device& device_;
  Account& account_;
  const PageFlags flags_;
  Cleanup cleanup_;
};

}  // namespace darn::core
