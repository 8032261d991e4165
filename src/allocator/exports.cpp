#include "allocator/exports.hpp"

#include "base/text.hpp"

namespace darn::core {

// Returns a handle whose offset is that of `range` in its pages. If `block` is live, it holds the offer.
Result<PagesHandle> Exports::offer(const Pool& pool, Range range, Address block, Exporter::Term term) {
  if (pool.is_asleep()) {
    return Status(DARN_INVALID_STATE,
                  concat("cannot export a block while its tag ", quote(pool.tag->name), " is asleep"));
  }
  if (is_overflow(pool.id)) {
    return Status(
        DARN_UNAVAILABLE,
        "this block has overflowed into host memory, where other processes cannot reach it; share a "
        "copy that is made once the GPU has room");
  }
  if (!store_.flags().exportable)
    return Status(DARN_UNAVAILABLE, "this driver cannot export pages; allocate a plain block instead");
  const auto [pages, offset] = pool.heap()->pages_under(range);
  DARN_LET(offered, exporter_.offer(pages, range, term));
  ledger_.hold_offer(block, offered);
  return PagesHandle{offered->exporter, offered->token, offset, range.size()};
}

std::optional<Result<darn_shared_block>> Exports::export_block(Address address) {
  exporter_.forget_old_offers();
  const Call call(lock_);
  const Arena* arena = nullptr;
  Range range;
  Range base;
  ledger_.with_live(address, [&](const Arena& owner, const Block& block) DARN_LOCKED {
    arena = &owner;
    range = Range::sized(address, block.requested);
    base = owner.memory->base_of(block);
  });
  if (arena == nullptr) return std::nullopt;

  darn_shared_block shared{.struct_size = sizeof shared};
  const auto fill = [&shared](std::string_view handle, std::size_t offset) {
    shared.handle_size = handle.copy(reinterpret_cast<char*>(shared.handle), sizeof shared.handle);
    shared.offset = offset;
    return shared;
  };
  if (arena->memory != arena->pool->heap()) {
    DARN_LET(handle, store_.device().export_segment(base.begin));
    return fill({handle.data(), handle.size()}, address - base.begin);
  }
  DARN_LET(handle, offer(*arena->pool, range, address, Exporter::Term::kWhileHeld));
  return fill(handle.encode(), handle.offset);
}

// See Note [Allocations].
std::optional<Exports::Located> Exports::locate(Address address) {
  for (const auto& [key, pool] : pools_.all()) {
    const HeapMemory* heap = pool.heap();
    if (heap == nullptr || !heap->owns(address)) continue;
    Range range = pool.is_frozen() ? heap->mapping_around(address) : Range{};
    if (const Address start = range.empty() ? heap->find_start(address) : 0)
      ledger_.with_live(start, [&](const Arena& /*arena*/, const Block& block) { range = block.range(); });
    if (!range.empty()) return Located{&pool, range};
  }
  return std::nullopt;
}

// The pages of a tag that is falling asleep or waking are being changed without the lock.
std::optional<DriverListener::Allocation> Exports::find_allocation(Address address) {
  const Call call(lock_);
  const std::optional<Located> found = locate(address);
  if (!found || found->pool->is_asleep()) return std::nullopt;
  std::uint64_t id = found->range.size();
  for (const Page& page : found->pool->heap()->pages_under(found->range).first)
    id = hash_bits(id, 63) + page.serial;
  const bool exportable = store_.flags().exportable && !is_overflow(found->pool->id);
  return DriverListener::Allocation{found->range.begin, found->range.size(), id, exportable};
}

std::optional<Result<SegmentHandle>> Exports::export_allocation(Address address) {
  exporter_.forget_old_offers();
  const Call call(lock_);
  const std::optional<Located> found = locate(address);
  if (!found) return std::nullopt;
  const Address block = found->pool->is_frozen() ? 0 : found->range.begin;
  DARN_LET(handle, offer(*found->pool, found->range, block, Exporter::Term::kWhilePagesLast));
  return handle.encode_as_drivers();
}

}  // namespace darn::core
