#include "heap/page_store.hpp"

#include "base/text.hpp"
#include "heap/self_test.hpp"
#include "observe/profiler_range.hpp"

namespace darn::core {

std::uint64_t Page::next_serial() {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

Status PageStore::prepare() {
  const Lock lock(probe_mutex_);
  if (is_prepared_) return {};
  DARN_TRY(flags().on_host ? try_flags(flags_) : choose_flags());
  if (device_.doubt_about_pages() != nullptr) DARN_TRY(test_pages(device_, flags_));
  is_prepared_ = true;
  return {};
}

// Drivers advertise some flags that they then refuse. So this looks for the richest flags with which a page
// really can be created, mapped and opened.
Status PageStore::choose_flags() {
  DARN_LET(advertised, device_.page_support());
  Status status;
  for (const PageFlags flags :
       {PageFlags{true, true}, PageFlags{true, false}, PageFlags{false, true}, PageFlags{}}) {
    if ((flags.exportable && !advertised.exportable) || (flags.rdma && !advertised.rdma)) continue;
    flags_ = flags;
    status = try_flags(flags);
    if (status.ok() || status.code() == DARN_OUT_OF_MEMORY)
      break;  // a full card says nothing about the flags
  }
  return status;
}

Status PageStore::try_flags(PageFlags flags) {
  DriverMeter uncounted;
  PageStore trial(device_, uncounted, flags);
  DARN_LET(address, device_.reserve_addresses(kGranule));
  const Range range = Range::sized(address, kGranule);
  Result<std::vector<Page>> pages = trial.create(range, kGranule);
  if (pages.ok()) trial.dispose({.mappings = {range}, .pages = {pages->front().handle}});
  trial.dispose({.addresses = {range}});
  Status status = pages.take_status();
  status.keep_first(trial.retry_cleanup());
  return status;
}

DriverDevice& PageStore::counted() {
  DARN_DCHECK(!holds_lock(Rank::kDevice) && !holds_lock(Rank::kArena));
  meter_.count_call();
  return device_;
}

Result<std::vector<Page>> PageStore::create(Range range, std::size_t page_size) {
  DARN_DCHECK(!range.empty() && range == range.whole_granules() && page_size % kGranule == 0);
  const ProfilerRange profiled("grow");
  return meter_.time_mapping([&] { return create_and_map(range, page_size); });
}

Result<std::vector<Page>> PageStore::create_and_map(Range range, std::size_t page_size) {
  // An unmapping that the driver refused earlier may have left these addresses mapped.
  DARN_TRY(retry_cleanup());
  // Asking first spares thousands of calls for a large request that cannot succeed.
  if (constexpr std::size_t kWorthAsking = 256 * kMiB; range.size() >= kWorthAsking && !flags().on_host) {
    if (const Result<MemoryInfo> memory = device_.memory_info(); memory.ok() && memory->free < range.size())
      return Status(DARN_OUT_OF_MEMORY, concat("the driver has only ", format_bytes(memory->free), " left"));
  }
  std::vector<Page> pages;
  Status status;
  for (Address at = range.begin; at < range.end && status.ok(); at += page_size) {
    const Range home = Range::sized(at, page_size).within(range);
    if (admit_) status = admit_(range.end - at);
    if (!status.ok()) break;
    Result<PageHandle> handle = create_unmapped(home.size());
    if (handle.ok()) pages.push_back({home, *handle});
    status = handle.take_status();
  }
  if (status.ok()) status = map_side_by_side(range.begin, pages);
  if (status.ok()) return pages;
  Disposal created;
  for (const Page& page : pages) created.pages.push_back(page.handle);
  dispose(created);
  return status;
}

Result<PageHandle> PageStore::create_unmapped(std::size_t size) {
  return counted().create_page(size, flags_);
}

Result<Address> PageStore::map_view(std::span<const Page> pages, std::size_t extent) {
  const ProfilerRange profiled("stitch");
  return meter_.time_mapping([&]() -> Result<Address> {
    DARN_TRY(retry_cleanup());
    DARN_LET(base, device_.reserve_addresses(extent));
    Status status = map_side_by_side(base, pages);
    if (status.ok()) return base;
    dispose({.addresses = {Range::sized(base, extent)}});
    return status;
  });
}

Status PageStore::lengthen_view(Address end, std::span<const Page> pages) {
  const ProfilerRange profiled("stitch");
  return meter_.time_mapping([&] { return map_side_by_side(end, pages); });
}

Status PageStore::map_side_by_side(Address address, std::span<const Page> pages) {
  DARN_TRY(retry_cleanup());
  Disposal mapped;
  Status status;
  Address end = address;
  for (const Page& page : pages) {
    const Range mapping = Range::sized(end, page.home.size());
    status = counted().map(mapping, page.handle);
    if (!status.ok()) break;
    end = mapped.mappings.emplace_back(mapping).end;
  }
  if (status.ok()) status = device_.grant_access({address, end});
  if (!status.ok()) dispose(mapped);
  return status;
}

Status PageStore::unmap(Range mapping) {
  return meter_.time_unmapping([&] { return counted().unmap(mapping); });
}

// `mutex_` is taken only to queue a step in `cleanup_`, once the driver has refused that step or an earlier
// one. Steps that succeed run without it, so that other threads can map meanwhile.
void PageStore::dispose(const Disposal& disposal) {
  if (before_release_ && !disposal.pages.empty()) before_release_(disposal.pages);
  bool is_behind = !retry_cleanup().ok();
  const auto run = [&](const auto& step) {
    is_behind = is_behind || !step().ok();
    if (!is_behind) return;
    const Lock lock(mutex_);
    cleanup_.owe(step);
  };
  for (const Range mapping : disposal.mappings) run([this, mapping] { return unmap(mapping); });
  for (const PageHandle page : disposal.pages)
    run([this, page] { return meter_.time_unmapping([&] { return counted().release_page(page); }); });
  for (const Range addresses : disposal.addresses)
    run([this, addresses] { return device_.release_addresses(addresses); });
  if (is_behind) retry_cleanup().ignore();
}

Status PageStore::retry_cleanup() {
  const Lock lock(mutex_);
  return cleanup_.retry();
}

}  // namespace darn::core
