#include "heap/mapper.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "observe/marks.hpp"

namespace darn::core {
namespace {

Status try_page(Device& device, PageFlags flags) {
  Account scratch;
  Mapper mapper(device, scratch, flags);
  DARN_LET(address, device.reserve_addresses(kGranule));
  const Range range = Range::sized(address, kGranule);
  Result<std::vector<Page>> pages = mapper.create(range, kGranule);
  if (pages.ok()) {
    mapper.abandon_mapping(range);
    mapper.release(pages->front().handle);
  }
  mapper.abandon_addresses(range);
  Status status = pages.take_status();
  status.keep_first(mapper.retry_cleanup());
  return status;
}

}  // namespace

Result<PageFlags> Mapper::probe(Device& device) {
  DARN_LET(advertised, device.page_support());
  Result<PageFlags> found = Status(DARN_UNAVAILABLE, "");
  for (const PageFlags flags :
       {PageFlags{true, true}, PageFlags{true, false}, PageFlags{false, true}, PageFlags{}}) {
    if ((flags.exportable && !advertised.exportable) || (flags.rdma && !advertised.rdma)) continue;
    Status status = try_page(device, flags);
    found = status.ok() ? Result<PageFlags>(flags) : std::move(status);
    if (found.ok() || found.code() == DARN_OUT_OF_MEMORY) break;  // a full card says nothing about the flags
  }
  return found;
}

Device& Mapper::counted() {
  ++account_.stats().driver_calls;
  return device_;
}

Result<std::vector<Page>> Mapper::create(Range range, std::size_t page_size) {
  const Mark mark("grow");
  const Stopwatch stopwatch(account_.stats().map_time);
  DARN_TRY(retry_cleanup());  // or a rollback would queue behind what is owed
  // Asking first spares thousands of calls for a large request that cannot succeed.
  if (constexpr std::size_t kWorthAsking = 256 * kMiB; range.size() >= kWorthAsking) {
    if (const Result<MemoryInfo> memory = device_.memory_info(); memory.ok() && memory->free < range.size()) {
      return Status(DARN_OUT_OF_MEMORY, concat("the driver has only ", format_bytes(memory->free), " left"));
    }
  }
  std::vector<Page> pages;
  Status status;
  for (Address at = range.begin; at < range.end && status.ok(); at += page_size) {
    const Range home = Range::sized(at, page_size).within(range);
    Result<PageHandle> handle = create_unmapped(home.size());
    if (handle.ok()) pages.push_back({home, *handle});
    status = handle.take_status();
  }
  if (status.ok()) status = map_side_by_side(range.begin, pages);
  if (status.ok()) return pages;
  for (const Page& page : pages) release(page.handle);
  return status;
}

Result<PageHandle> Mapper::create_unmapped(std::size_t size) { return counted().create_page(size, flags_); }

Result<Address> Mapper::map_view(std::span<const Page> pages, std::size_t extent) {
  const Mark mark("stitch");
  const Stopwatch stopwatch(account_.stats().map_time);
  DARN_TRY(retry_cleanup());
  DARN_LET(base, device_.reserve_addresses(extent));
  Status status = map_side_by_side(base, pages);
  if (status.ok()) return base;
  abandon_addresses(Range::sized(base, extent));
  return status;
}

Status Mapper::map_side_by_side(Address address, std::span<const Page> pages) {
  DARN_TRY(retry_cleanup());
  std::vector<Range> mapped;
  Status status;
  Address end = address;
  for (const Page& page : pages) {
    const Range mapping = Range::sized(end, page.home.size());
    status = counted().map(mapping, page.handle);
    if (!status.ok()) break;
    mapped.push_back(mapping);
    end = mapping.end;
  }
  if (status.ok()) status = device_.grant_access({address, end});
  if (!status.ok()) {
    for (const Range mapping : mapped) abandon_mapping(mapping);
  }
  return status;
}

Status Mapper::unmap(Range mapping) {
  const Stopwatch stopwatch(account_.stats().unmap_time);
  return counted().unmap(mapping);
}

void Mapper::release(PageHandle page) {
  cleanup_.run([this, page] {
    const Stopwatch stopwatch(account_.stats().unmap_time);
    return counted().release_page(page);
  });
}

void Mapper::abandon_mapping(Range mapping) {
  cleanup_.run([this, mapping] { return unmap(mapping); });
}

void Mapper::abandon_addresses(Range addresses) {
  cleanup_.run([this, addresses] { return device_.release_addresses(addresses); });
}

}  // namespace darn::core
