#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "allocator/checkpoints.hpp"
#include "allocator/device_allocator.hpp"
#include "allocator/neighbours.hpp"
#include "allocator/pinned_allocator.hpp"
#include "allocator/report.hpp"
#include "allocator/settings.hpp"
#include "driver/driver.hpp"
#include "observe/log.hpp"

namespace darn::core {

// All devices of one driver. It opens each on first use, and leads from a pointer to its device. Thread-safe.
class Allocator {
 public:
  Allocator(std::unique_ptr<Driver> driver, const Settings& settings);

  const Driver& driver() const { return *driver_; }
  int current_device() { return driver_->current_device().value_or(0); }

  Gate& gate() { return shared_.gate; }

  // Applies settings on top of those in force. Only those for limits and for plain blocks may change.
  Result<Settings> reconfigure(std::string_view text);

  Result<DeviceAllocator*> device(int ordinal) {
    DeviceAllocator* known = is_valid(ordinal) ? opened(ordinal) : nullptr;
    return known != nullptr ? known : open_device(ordinal);
  }

  // Null for a valid device that has not been used.
  Result<DeviceAllocator*> device_if_open(int ordinal);

  std::vector<DeviceAllocator*> open_devices() const;
  bool has_overflowed() const;  // on any device, ever

  // Call it before any device is opened. The allocator must then live for as long as the driver may be
  // called.
  void listen_to_driver() { driver_->listen(neighbours_); }

  // It does not open the device, which would create a context there.
  Status set_limit(int ordinal, Amount limit);

  // Size 0 gives address 0.
  Result<Address> allocate(int ordinal, std::size_t size, StreamHandle stream) {
    const Address address = try_allocate(ordinal, size, stream);
    return address != 0 ? address : allocate_slow(ordinal, size, stream);
  }
  Status free(Address address) { return try_free(address) ? Status() : free_slow(address); }

  // The warm halves of the two calls above. They report no error: 0 or false means "take the slow half".
  Address try_allocate(int ordinal, std::size_t size, StreamHandle stream) {
    const auto index = static_cast<unsigned>(ordinal);
    WarmPath* warm = index < unwatched_.size() ? unwatched_[index].load(std::memory_order_acquire) : nullptr;
    return warm == nullptr || shared_.scopes.may_divert() ? 0 : warm->try_allocate(size, stream);
  }

  bool try_free(Address address) {
    Arena* arena = shared_.owners.find(address);
    return arena != nullptr && !is_watched() &&
           try_free_in(*arena, address, [](const Warmth& /*any*/) { return true; });
  }

  bool try_free_on(Address address, int ordinal, StreamHandle stream) {
    Arena* arena = shared_.owners.find(address);
    return arena != nullptr && arena->device == ordinal &&
           try_free_in(*arena, address, [=](const Warmth& warmth) { return warmth.serves(stream); });
  }

  Result<Address> allocate_slow(int ordinal, std::size_t size, StreamHandle stream) {
    DARN_LET(target, size == 0 ? device_if_open(ordinal) : device(ordinal));
    return size == 0 ? Address{0} : target->allocate(size, stream);
  }
  Status free_slow(Address address);

  // `stream` belongs to device `ordinal`, which need not be the block's.
  Status record_stream(Address address, int ordinal, StreamHandle stream);
  Status free_on(Address address, int ordinal, StreamHandle stream);
  Result<darn_block_info> find_block(Address address);
  Result<darn_shared_block> export_block(Address address);
  Status add_note(int ordinal, Address block);
  Status check_use(Address address, int ordinal, StreamHandle stream);
  Status verify();

  Status begin_tag(std::string_view name) { return shared_.tags.begin(name); }
  Status end_tag() { return shared_.tags.end(); }

  void begin_plain() { shared_.scopes.begin_plain(); }
  Status end_plain() { return shared_.scopes.end_plain(); }

  // sleeping.cpp
  Status sleep(std::string_view name, bool keep);
  Status wake(std::string_view name);

  // peers.cpp
  Status enable_peer_group(std::span<const int> ordinals);
  Status copy(Address to, Address from, std::size_t size, int ordinal, StreamHandle stream, bool wait);

  // pinning.cpp. `ordinal` is a device to pin through, or DARN_CURRENT_DEVICE.
  PinnedAllocator& pinned() { return pinned_; }
  Address try_allocate_pinned(int ordinal, std::size_t size) {
    return ordinal == DARN_CURRENT_DEVICE || is_valid(ordinal) ? pinned_.try_allocate(size) : 0;
  }
  Result<Address> allocate_pinned(int ordinal, std::size_t size);
  Status free_pinned(Address address);
  Result<bool> record_pinned(Address address, int ordinal, StreamHandle stream);

  void set_history(const darn_history_options& options);
  void add_callbacks(const darn_callbacks& callbacks);
  void keep_journal(std::unique_ptr<Journal> journal);  // once at most
  Journal* journal() const { return journal_.get(); }

 private:
  struct Slot {
    std::atomic<DeviceAllocator*> opened{nullptr};
    std::unique_ptr<DeviceAllocator> owner;
    std::optional<Amount> limit;  // for when it opens
  };

  bool is_valid(int ordinal) const { return static_cast<std::size_t>(ordinal) < devices_.size(); }
  DeviceAllocator* opened(int ordinal) const {
    return devices_[static_cast<std::size_t>(ordinal)].opened.load(std::memory_order_acquire);
  }

  Result<DeviceAllocator*> open_device(int ordinal);

  bool is_watched() const { return is_watched_.load(std::memory_order_relaxed); }
  void update_shortcuts() DARN_REQUIRES(open_mutex_);

  template <typename Accept>
  bool try_free_in(Arena& arena, Address address, Accept accept) {
    return WarmPath::try_free(arena, address, accept,
                              [this](int ordinal) { opened(ordinal)->warm.settle(); });
  }

  // Whether `ask` returns true for some open device; the one that probably holds `address` is asked first.
  template <typename Ask>
  bool ask_devices(Address address, Ask ask);
  template <typename Edit>
  void change_hooks(bool clear_history, Edit edit);
  Status map_tagged(Tag& tag);
  void end_sleep(Tag& tag);
  Status join_group_of_eight(int ordinal, DeviceAllocator& joining);
  Result<int> choose_pinning_device(int wished);
  static std::string describe_idle(Address address);
  static std::string describe_interior(Address address, Range block);
  Status bad_pointer(const char* action, Address address);

  const std::unique_ptr<Driver> driver_;

  // These two only save time: a call that they send to the wrong half is still served correctly. `unwatched_`
  // has the warm path of each open device, unless someone wants events or the ordinal is beyond it.
  std::atomic<bool> is_watched_{false};
  std::array<std::atomic<WarmPath*>, 64> unwatched_{};

  Shared shared_;
  Log log_;
  std::unique_ptr<Journal> journal_;
  Mutex sleep_mutex_{Rank::kSleep};
  Mutex open_mutex_{Rank::kOpen};  // also guards the slots, but for their pointers
  Settings settings_ DARN_GUARDED_BY(open_mutex_);
  std::deque<Hooks> hooks_ DARN_GUARDED_BY(open_mutex_){
      1};  // the last is in force; a call may still read an earlier one
  std::vector<Slot> devices_;
  PinnedAllocator pinned_;
  Neighbours neighbours_{*this};
};

}  // namespace darn::core
