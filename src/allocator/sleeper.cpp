#include "allocator/sleeper.hpp"

#include "base/text.hpp"

namespace darn::core {

Status Sleeper::for_each_heap(const Tag& tag, bool waking, const HeapMemory::SleepStep& step) {
  Call call(lock_);
  for (auto& [key, pool] : pools_.all()) {
    if (pool.tag != &tag || pool.heap() == nullptr) continue;
    const KeepAlive keep(pool);
    pool.heap()->await_releases(call);
    // Another tag may claim an empty pool at any time, so no step may run on one without the lock.
    if (pool.tag != &tag || pool.is_empty()) continue;
    DARN_TRY(pool.heap()->run_sleep_step(call, waking, step));
  }
  return {};
}

// Tag::asleep is already set, so Router::enter() refuses the tag's requests. The warm path does not read that
// flag, so the arenas must be cooled.
void Sleeper::refuse_requests() {
  const Call call(lock_);
  warm_.cool_all();
}

Status Sleeper::prepare_sleep(const Tag& tag) {
  Call call(lock_);
  DARN_TRY(reclaimer_.trim_pools(call, [&](const Pool& pool) { return pool.tag == &tag; }));
  std::vector<PageHandle> pages;
  for (const auto& [key, pool] : pools_.all()) {
    if (pool.tag != &tag) continue;
    if (pool.requests > 0) return {DARN_INVALID_STATE, "another call is still allocating under it"};
    if (pool.segments() != nullptr && pool.segments()->bytes() > 0) {
      return {DARN_UNAVAILABLE,
              concat(is_private(pool.id) ? name_of(pool.id) : "its memory", " on GPU ", lock_.events.device(),
                     " is plain segments, and only the strategy `stitch` can keep addresses")};
    }
    if (pool.heap() == nullptr) continue;
    for (const Page& page : pool.heap()->all_pages()) pages.push_back(page.handle);
  }
  const std::optional<Range> shared = unlocked(call, [&] { return exporter_.find_shared(pages); });
  if (!shared) return {};
  return {DARN_INVALID_STATE,
          concat("the block of ", format_bytes(shared->size()), " at ", format_address(shared->begin),
                 " is exported to another process, which has yet to open it or to let go of it")};
}

// Copies whole pages, not only live blocks, because a graph's replay may read memory that its pool counts as
// idle.
Status Sleeper::back_up(Tag& tag, PinnedAllocator& pinned) {
  return for_each_heap(
      tag, false, [&](Heap& heap, PageStore& store, std::vector<Range>& /*changed*/) -> Status {
        if (heap.pages().bytes() == 0) return {};
        DARN_LET(stream, timeline_.own_stream());
        DARN_LET(backup, pinned.allocate_slow(heap.pages().bytes(), store.device()));
        Status status = heap.pages().back_up(store, tag.backups.emplace_back(backup), stream);
        status.keep_first(store.device().wait(stream));
        if (!status.ok())
          pinned.record_use(backup, {&timeline_, kAnyStream}, {});  // copies may still be running
        return status;
      });
}

Status Sleeper::unmap(const Tag& tag) {
  return for_each_heap(tag, false,
                       [&](Heap& heap, PageStore& store, std::vector<Range>& /*changed*/) -> Status {
                         DARN_LET(stream, timeline_.own_stream());
                         DARN_TRY(store.device().wait(stream));  // a wake that failed may have queued copies
                         DARN_TRY(heap.views().unmap_all(store));
                         return heap.pages().unmap_all(store);
                       });
}

void Sleeper::release(const Tag& tag) {
  for_each_heap(tag, false, [](Heap& heap, PageStore& store, std::vector<Range>& changed) {
    heap.pages().release_unmapped(store, changed);
    return Status();
  }).ignore();
}

Status Sleeper::check_room(const Tag& tag) {
  std::size_t needed = 0;
  for (const auto& [key, pool] : pools_.all()) needed += pool.tag == &tag ? pool.sleeping_bytes() : 0;
  if (needed == 0) return {};
  Status status = budget_.check(needed);
  if (const Result<MemoryInfo> memory = timeline_.device().memory_info();
      memory.ok() && memory->free < needed)
    status = {DARN_OUT_OF_MEMORY, concat("only ", format_bytes(memory->free), " is free")};
  if (status.ok()) return {};
  return {status.code(), concat("out of memory. It needs ", format_bytes(needed), " on GPU ",
                                lock_.events.device(), ", but ", status.message())};
}

// Trims the tag's pools first, so that memory which was freed during the sleep does not get new pages. If the
// remaining pages do not fit, it trims the default pool and the unused pools too.
Status Sleeper::prepare_wake(const Tag& tag) {
  Call call(lock_);
  DARN_TRY(reclaimer_.trim_pools(call, [&](const Pool& pool) { return pool.tag == &tag; }));
  if (check_room(tag).ok()) return {};
  graphs_.stop_keeping(&Pool::yields_idle_memory);
  DARN_TRY(reclaimer_.trim_pools(call, &Pool::yields_idle_memory));
  return check_room(tag);
}

Status Sleeper::map(const Tag& tag) {
  return for_each_heap(tag, true, [&](Heap& heap, PageStore& store, std::vector<Range>& changed) -> Status {
    DARN_LET(stream, timeline_.own_stream());
    Status status = store.meter().time_mapping([&]() -> Status {
      DARN_TRY(heap.pages().map_all(store, stream, changed));
      return heap.views().map_all(store);
    });
    status.keep_first(store.device().wait(stream));
    return status;
  });
}

// Unlike the steps that use for_each_heap(), this holds the device lock throughout. It also runs after a
// sleep has been refused because requests were under way, and those requests may be changing the page table.
void Sleeper::forget_backups(const Tag& tag) {
  const Call call(lock_);
  for (auto& [key, pool] : pools_.all()) {
    if (pool.tag == &tag && pool.heap() != nullptr) pool.heap()->forget_backups();
  }
}

}  // namespace darn::core
