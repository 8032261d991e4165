// Memory that other processes and other devices use.

#include "allocator/device_allocator.hpp"
#include "base/text.hpp"

namespace darn::core {
namespace {

darn_shared_block to_shared(std::string_view handle, std::size_t offset) {
  darn_shared_block shared{.struct_size = sizeof shared, .offset = offset, .handle_size = handle.size()};
  DARN_CHECK(handle.size() <= sizeof shared.handle);
  handle.copy(reinterpret_cast<char*>(shared.handle), handle.size());
  return shared;
}

}  // namespace

// The offer lasts until the block stops being active, and until then its pages cannot be released.
std::optional<Result<darn_shared_block>> DeviceAllocator::export_block(Address address) {
  const Lock lock(mutex_);
  const Found found = find_live(address);
  if (found.block == nullptr) return std::nullopt;
  return [&]() -> Result<darn_shared_block> {
    if (const Pool& pool = *found.arena->pool; pool.is_asleep())
      return Status(DARN_INVALID_STATE,
                    concat("cannot export a block while its tag ", quote(pool.tag->name), " is asleep"));
    const Heap* heap = found.arena->pool->heap();
    if (heap == nullptr) {
      const Address base = found.arena->space->span_containing(address).begin;
      DARN_LET(handle, device_->export_segment(base));
      return to_shared({handle.data(), handle.size()}, address - base);
    }
    if (!mapper_->flags().exportable) {
      return Status(DARN_UNAVAILABLE,
                    "this driver cannot export pages; allocate the block in a pool of plain segments");
    }
    const auto [pages, offset] = heap->pages_under(*found.block);
    DARN_LET(offer, exporter_.offer(pages));
    notes_on(*found.arena, *found.block).exported = offer;
    return to_shared(offer->encode(), offset);
  }();
}

Result<Address> DeviceAllocator::import(std::string_view handle) {
  const Gate::Pass pass(gate_);
  return importer_.open(handle);
}

Status DeviceAllocator::close_import(Address base) {
  const Gate::Pass pass(gate_);
  return importer_.close(base);
}

// Access to every mapping is granted under the device lock or the importer's, so none is missed.
Status DeviceAllocator::admit_peer(DeviceAllocator& accessor) {
  if (&accessor == this) return {};
  Lock lock(mutex_);
  DARN_TRY(device_->admit_peer(accessor.device()));
  for (auto& [key, pool] : pools_) {
    if (pool.heap() != nullptr) DARN_TRY(pool.heap()->grant_access_again());
  }
  lock.unlock();
  return importer_.grant_access_again();
}

}  // namespace darn::core
