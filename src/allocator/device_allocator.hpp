#pragma once

#include "allocator/device_parts.hpp"

namespace darn::core {

// Runs the steps of a request on one device, in order. The parts do the work of each step. Thread-safe.
//
//   WarmPath::try_allocate   the stream's arena has a hole; the usual request never comes here
//   allocate                 choose the pool; try the warm path under the full key, and again after polling
//     allocate_locked        enter the pool, and leave it again; overflow; report a shortage
//       allocate_in          choose the memory and the arena; finish pending frees; resume the stream
//         obtain_block       the commons or a stitch; wait for frees; take over; grow; recover
class DeviceAllocator : public DeviceParts {
 public:
  using DeviceParts::DeviceParts;
  static Result<std::unique_ptr<DeviceAllocator>> open(Driver& backend, int ordinal, const Settings& settings,
                                                       Shared& process);

  // With `at`, the block must get that address.
  Result<Address> allocate(std::size_t requested, StreamHandle handle, Address at = 0);

  // Returns false if no live block of this device starts at `address`.
  bool free(Address address);

  Status vouch_stream(StreamHandle handle, darn_vouch promise);
  enum class Graphs : bool { kMayBeGone, kLiveOn };
  void retire_stream(StreamHandle handle, Graphs its_graphs = Graphs::kMayBeGone);

  Status enable_peer(DeviceAllocator& accessor);
  Status grant_access_again();

  // `hooks` must outlive the device. The result holds discarded contexts, whose destructors call the program,
  // so the caller must destroy it with no lock held.
  Dropped set_hooks(const Hooks& hooks, bool clear_history);
  void set_limit(Amount limit);
  void set_headroom(Amount headroom);

 private:
  // Which of the attempts in Note [Overflow] a request is making. kAgainFull is a first one after host pages
  // exist.
  enum class Attempt : std::uint8_t { kFirst, kAgainFull, kLater };

  struct Request {
    std::size_t size = 0;
    Address at = 0;
    Destination destination;
    Stream stream;
    std::uint64_t coolings = 0;  // WarmPath::coolings() when the request began
    Attempt attempt = Attempt::kFirst;
    std::string refusal;  // of the overflow pool
    bool is_first_overflow = false;
  };

  WarmKey warm_key(StreamHandle handle, const Destination& destination);
  Result<Address> allocate_locked(Call& call, Request& request) DARN_LOCKED;
  const char* obstacle_to_overflow(const Request& request) DARN_LOCKED;
  Result<Address> allocate_or_overflow(Call& call, Pool& pool, Request& request) DARN_LOCKED;
  Result<Address> allocate_in(Call& call, Pool& pool, const Request& request) DARN_LOCKED;
  Result<Taken> obtain_block(Call& call, Arena& arena, std::size_t size, Attempt attempt) DARN_LOCKED;
  Result<Taken> obtain_block_at(Call& call, Arena& arena, Range range) DARN_LOCKED;
  bool is_checked(const Arena& arena) const DARN_LOCKED;
};

}  // namespace darn::core
