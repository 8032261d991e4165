#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "allocator/directories.hpp"
#include "allocator/settings.hpp"
#include "heap/mapper.hpp"
#include "observe/account.hpp"
#include "pools/hand_over.hpp"
#include "pools/pool.hpp"
#include "streams/pending_frees.hpp"
#include "streams/timeline.hpp"

namespace darn::core {

// Note [Locks]
//
// In order: the device lock; then arena locks, or any device's timeline. The warm path takes only one arena
// lock. No lock is held while the host waits for the GPU, so whatever was read before a wait must be read
// again after it.

// Everything that darn holds on one device. Thread-safe.
//
//   allocate        the stream's arena has a hole: done
//   allocate_slow   device lock; finish pending frees; wake the stream
//     find_block    the commons, a cached view or a new stitch; wait for pending frees; hand-over
//       grow        new pages, or a segment
//       recover     other streams' memory, a device-wide wait, trimming; then out of memory
class DeviceAllocator {
 public:
  static Result<std::unique_ptr<DeviceAllocator>> open(Driver& driver, int ordinal, const Settings& settings,
                                                       ArenasByAddress& owners);

  DeviceAllocator(std::unique_ptr<Device> device, int ordinal, std::size_t total_bytes,
                  const Settings& settings, ArenasByAddress& owners);
  ~DeviceAllocator();  // the device must be idle
  DeviceAllocator(const DeviceAllocator&) = delete;
  DeviceAllocator& operator=(const DeviceAllocator&) = delete;

  Device& device() { return *device_; }
  Timeline& timeline() { return timeline_; }

  // Returns 0 if the request needs allocate_slow().
  Address try_allocate(std::size_t requested, StreamHandle stream) {
    Arena* arena = arenas_by_stream_.find(stream);
    if (arena == nullptr || requested - 1 >= kMaxRequest) return 0;
    std::unique_lock lock(arena->lock);
    Block* block = arena->open_to == stream ? arena->fit(round_up(requested, kAlignment)) : nullptr;
    if (block == nullptr) return 0;
    const Address address = block->address;
    const bool overdrawn = arena->activate(block, requested);
    lock.unlock();
    owners_.note(address, arena);
    if (overdrawn) settle();
    return address;
  }
  Result<Address> allocate_slow(std::size_t requested, StreamHandle handle);

  // These return false if no live block of this device starts at `address`.
  bool free(Address address);
  bool record_use(Address address, const StreamUse& use);

  void retire_stream(StreamHandle handle);
  void settle();

  // reclaim.cpp
  Status trim();
  void set_limit(Amount limit);

  // report.cpp
  darn_stats stats();
  void reset_peaks();
  void reset_totals();
  Result<darn_device_info> info();
  std::optional<darn_block_info> find_block_containing(Address address);
  bool owns(Address address);
  void validate();

 private:
  // What only some blocks need.
  struct Notes {
    Arena* arena = nullptr;
    std::vector<StreamUse> uses;
  };

  // A live block, with its arena locked.
  struct Found {
    std::unique_lock<SpinLock> lock;
    Arena* arena = nullptr;
    Block* block = nullptr;
  };

  Result<Pool*> default_pool();
  Result<std::unique_ptr<Heap>> create_heap();
  Result<Block*> find_block(Lock& lock, Arena& arena, std::size_t size);
  Result<Block*> grow(Lock& lock, Arena& arena, std::size_t size);
  Result<Range> fetch_segment(Lock& lock, std::size_t size, bool small);
  void open_if_quiet(Arena& arena);
  Found find_live(Address address);
  void finish_pending_frees();
  bool await_pending_frees(Lock& lock, Arena& arena);

  // reclaim.cpp
  Result<Block*> recover(Lock& lock, Arena& arena, std::size_t size);
  Status wait_for_device(Lock& lock);
  Status drain(Lock& lock);
  Status release_idle_memory(Lock& lock, Pool& pool);
  Status bound_views(Lock& lock, Pool& pool);

  // report.cpp
  darn_stats locked_stats();
  Status out_of_memory(std::size_t requested, const std::string& cause);

  const std::unique_ptr<Device> device_;
  const int ordinal_;
  const std::size_t total_bytes_;
  const Settings settings_;
  ArenasByAddress& owners_;
  ArenasByStream arenas_by_stream_;
  Timeline timeline_;

  std::mutex mutex_;  // the device lock; guards the rest
  Account account_;
  ArenaStore arenas_;
  HandOver hand_over_;
  PendingFrees pending_;
  std::unordered_map<Block*, Notes> notes_;
  std::optional<Mapper> mapper_;
  std::string strategy_reason_;
  std::unique_ptr<Pool> default_pool_;
};

}  // namespace darn::core
