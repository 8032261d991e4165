#pragma once

#include <optional>

#include "allocator/block_ledger.hpp"
#include "allocator/pool_table.hpp"

namespace darn::core {

// Note [Allocations]
//
// Libraries take every pointer to lie in an allocation of cudaMalloc's. They ask for its range, take an IPC
// handle of its start, and send that with the pointer's offset. In a heap, the allocation is the live block.
//
// A frozen pool is different. Serving engines note the addresses of activations during a capture, and ask
// about them afterwards, when those blocks have been freed and others may overlap them. So there the
// allocation is the whole run of pages, or the whole view, around the pointer.

// Offers a device's memory to other processes. Each function takes the device lock, and returns nothing if
// `address` is not in what it asks for.
class Exports {
 public:
  Exports(DeviceLock& lock, PoolTable& pools, BlockLedger& ledger, Exporter& exporter, PageStore& store)
      : lock_(lock), pools_(pools), ledger_(ledger), exporter_(exporter), store_(store) {}

  // For the live block that starts at `address`. Other processes can import it until it becomes idle.
  std::optional<Result<darn_shared_block>> export_block(Address address);

  // For an address in a heap. As with cudaMalloc's memory in a cache, the handle is valid until the pages go.
  std::optional<DriverListener::Allocation> find_allocation(Address address);
  std::optional<Result<SegmentHandle>> export_allocation(Address address);

 private:
  struct Located {
    const Pool* pool = nullptr;
    Range range;
  };

  std::optional<Located> locate(Address address) DARN_LOCKED;
  Result<PagesHandle> offer(const Pool& pool, Range range, Address block, Exporter::Term term) DARN_LOCKED;

  DeviceLock& lock_;
  PoolTable& pools_;
  BlockLedger& ledger_;
  Exporter& exporter_;
  PageStore& store_;
};

}  // namespace darn::core
