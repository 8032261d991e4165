#include "allocator/allocator.hpp"

#include <algorithm>
#include <optional>

#include "base/text.hpp"

namespace darn::core {

Allocator::Allocator(std::unique_ptr<Driver> driver, const Settings& settings)
    : driver_(std::move(driver)),
      log_(settings.log_events, settings.log_growth ? std::optional(settings.log_growth_step) : std::nullopt),
      settings_(settings),
      devices_(static_cast<std::size_t>(driver_->device_count())),
      pinned_(settings, shared_.gate) {
  if (log_.is_on()) add_callbacks(log_.callbacks());
}

Result<Settings> Allocator::reconfigure(std::string_view text) {
  const Guard lock(open_mutex_);
  DARN_LET(settings, parse_settings(text, settings_));
  const auto before = print_settings(settings_);
  const auto after = print_settings(settings);
  for (std::size_t i = 0; i < after.size(); ++i) {
    constexpr std::array kChangeable{"limit", "headroom", "overflow", "plain_blocks", "plain_graphs"};
    if (after[i] == before[i] || std::ranges::find(kChangeable, after[i].first) != kChangeable.end())
      continue;
    return Status(DARN_INVALID_STATE,
                  concat("the setting '", after[i].first,
                         "' cannot change once darn is in use; configure it before the first call"));
  }
  for (DeviceAllocator* device : open_devices()) {
    if (names_key(text, "limit")) device->set_limit(settings.limit);  // a device may have had its own since
    if (names_key(text, "headroom")) device->set_headroom(settings.headroom);
    if (names_key(text, "overflow")) device->overflow.set_limit(settings.overflow);
    device->memories.set_plain(settings.plain);
  }
  for (Slot& slot : devices_) {
    if (names_key(text, "limit")) slot.limit.reset();
  }
  settings_.limit = settings.limit;
  settings_.headroom = settings.headroom;
  settings_.overflow = settings.overflow;
  settings_.plain = settings.plain;
  return settings;
}

std::vector<DeviceAllocator*> Allocator::open_devices() const {
  std::vector<DeviceAllocator*> devices;
  for (int ordinal = 0; is_valid(ordinal); ++ordinal) {
    if (DeviceAllocator* device = opened(ordinal)) devices.push_back(device);
  }
  return devices;
}

bool Allocator::has_overflowed() const {
  return std::ranges::any_of(devices_, [](const Slot& slot) {
    const DeviceAllocator* device = slot.opened.load(std::memory_order_acquire);
    return device != nullptr && device->overflow.was_used();
  });
}

Result<DeviceAllocator*> Allocator::device_if_open(int ordinal) {
  if (is_valid(ordinal)) return opened(ordinal);
  return Status(DARN_INVALID_ARGUMENT, concat("there is no device ", ordinal, ": the ", driver_->name(),
                                              " backend has ", devices_.size(), ", numbered from 0"));
}

Result<DeviceAllocator*> Allocator::open_device(int ordinal) {
  DARN_LET(open, device_if_open(ordinal));
  if (open != nullptr) return open;
  const Guard lock(open_mutex_);
  Slot& slot = devices_[static_cast<std::size_t>(ordinal)];
  if (slot.owner == nullptr) {
    DARN_LET(created, DeviceAllocator::open(*driver_, ordinal, settings_, shared_));
    if (settings_.peer_groups) DARN_TRY(join_group_of_eight(ordinal, *created));
    if (const auto others = open_devices();
        !others.empty() && created->driver->quirks().waits_break_all_captures)
      created->timeline.share_captures_with(others.front()->timeline);
    if (journal_ != nullptr) {
      DARN_LET(memory, created->driver->memory_info());
      journal_->write_lines(concat("room ", ordinal, " ", memory.free, "\n"));
    }
    if (slot.limit) created->set_limit(*slot.limit);
    slot.owner = std::move(created);
    slot.owner->set_hooks(hooks_.back(), false);
    pinned_.add_device(slot.owner->timeline);
    slot.opened.store(slot.owner.get(), std::memory_order_release);
    update_shortcuts();
  }
  return slot.owner.get();
}

void Allocator::update_shortcuts() {
  const bool watched = hooks_.back().wants_events;
  is_watched_.store(watched, std::memory_order_relaxed);
  for (std::size_t i = 0; i < std::min(devices_.size(), unwatched_.size()); ++i) {
    DeviceAllocator* device = watched ? nullptr : devices_[i].owner.get();
    unwatched_[i].store(device == nullptr ? nullptr : &device->warm, std::memory_order_release);
  }
}

Status Allocator::set_limit(int ordinal, Amount limit) {
  const Guard lock(open_mutex_);
  DARN_LET(open, device_if_open(ordinal));
  devices_[static_cast<std::size_t>(ordinal)].limit = limit;
  if (open != nullptr) open->set_limit(limit);
  return {};
}

template <typename Ask>
bool Allocator::ask_devices(Address address, Ask ask) {
  const Arena* likely = shared_.owners.find(address);
  DeviceAllocator* first = likely == nullptr ? nullptr : opened(likely->device);
  if (first != nullptr && ask(*first)) return true;
  return std::ranges::any_of(devices_, [&](const Slot& slot) {
    DeviceAllocator* device = slot.opened.load(std::memory_order_acquire);
    return device != nullptr && device != first && ask(*device);
  });
}

Status Allocator::free_slow(Address address) {
  if (Arena* arena = is_watched() ? shared_.owners.find(address) : nullptr) {
    if (opened(arena->device)->warm.try_free_watched(*arena, address)) return {};
  }
  if (address == 0 || ask_devices(address, [&](DeviceAllocator& device) { return device.free(address); }))
    return {};
  return bad_pointer("free", address);
}

Status Allocator::record_stream(Address address, int ordinal, StreamHandle stream) {
  if (address == 0) return {};
  DARN_LET(user, device(ordinal));
  DARN_LET(use, StreamUse::identify(user->timeline, stream));
  // The lease is not needed here. Asking for it makes the Router register a capture that has no route.
  if (use.in_capture) DARN_TRY(user->router.graph_capturing_on(stream).take_status());
  if (ask_devices(address, [&](DeviceAllocator& device) { return device.ledger.record_use(address, use); }))
    return {};
  return bad_pointer("record a stream on", address);
}

// If recording `stream` fails with a driver error, the use is recorded on kAny instead, so the block waits
// for the whole device. That happens while the driver shuts down, when it no longer knows the stream.
Status Allocator::free_on(Address address, int ordinal, StreamHandle stream) {
  if (DeviceAllocator* user = is_valid(ordinal) ? opened(ordinal) : nullptr) {
    const Result<Stream> known = user->timeline.identify(stream);
    const bool is_plain =
        known.ok() && known->can_be_warm() && !(known->may_capture && user->driver->is_capturing(stream));
    if (is_plain && try_free_on(address, ordinal, known->warm_name())) return {};
  }
  Status recorded = record_stream(address, ordinal, stream);
  if (recorded.code() == DARN_DRIVER_ERROR) recorded = record_stream(address, ordinal, StreamHandle::kAny);
  return recorded.ok() || recorded.code() == DARN_INVALID_POINTER ? free(address) : std::move(recorded);
}

Result<darn_block_info> Allocator::find_block(Address address) {
  std::optional<darn_block_info> info;
  ask_devices(address,
              [&](DeviceAllocator& device) { return (info = find_live_block(device, address)).has_value(); });
  if (info) return *info;
  if (pinned_.registrations().owns(address)) {
    return Status(DARN_INVALID_POINTER, concat(format_address(address), " is pinned host memory"));
  }
  const bool ours = ask_devices(address, [&](DeviceAllocator& device) { return owns(device, address); });
  return Status(DARN_INVALID_POINTER,
                ours ? describe_idle(address)
                     : concat(format_address(address),
                              " is foreign: darn did not allocate it, or has since released it"));
}

Result<darn_shared_block> Allocator::export_block(Address address) {
  std::optional<Result<darn_shared_block>> shared;
  ask_devices(address, [&](DeviceAllocator& device) {
    return (shared = device.exports.export_block(address)).has_value();
  });
  return shared ? std::move(*shared) : bad_pointer("export", address);
}

Status Allocator::add_note(int ordinal, Address block) {
  if (block != 0) {
    const bool found =
        ask_devices(block, [&](DeviceAllocator& device) { return core::add_note(device, block); });
    return found ? Status() : bad_pointer("annotate", block);
  }
  DARN_LET(target, device_if_open(ordinal));
  if (target == nullptr) {
    const Guard lock(open_mutex_);
    if (hooks_.back().history.max_events == 0 || !driver_->has_context(ordinal)) return {};
  }
  DARN_LET(noted, device(ordinal));
  core::add_note(*noted, 0);
  return {};
}

// The program itself must order a use on another device, so only the block's own device checks it.
Status Allocator::check_use(Address address, int ordinal, StreamHandle stream) {
  DARN_LET(user, device(ordinal));
  DARN_LET(known, user->timeline.identify(stream));
  return address == 0 || user->ledger.check_use(address, known) ? Status()
                                                                : find_block(address).take_status();
}

Status Allocator::verify() {
  Status status;
  for (DeviceAllocator* device : open_devices()) status.keep_first(core::verify(*device));
  return status;
}

template <typename Edit>
void Allocator::change_hooks(bool clear_history, Edit edit) {
  std::vector<Dropped> dropped;  // outlives the lock
  const Guard lock(open_mutex_);
  Hooks& hooks = hooks_.emplace_back(hooks_.back());
  edit(hooks);
  hooks.summarize();
  update_shortcuts();
  for (DeviceAllocator* device : open_devices()) dropped.push_back(device->set_hooks(hooks, clear_history));
}

void Allocator::set_history(const darn_history_options& options) {
  change_hooks(options.clear != 0, [&](Hooks& hooks) {
    hooks.history = options.max_events > 0 ? options : darn_history_options{};
  });
}

void Allocator::add_callbacks(const darn_callbacks& callbacks) {
  change_hooks(false, [&](Hooks& hooks) { hooks.callbacks.push_back(callbacks); });
}

void Allocator::keep_journal(std::unique_ptr<Journal> journal) {
  journal_ = std::move(journal);
  change_hooks(false, [&](Hooks& hooks) {
    hooks.journal = journal_.get();
    hooks.callbacks.push_back(journal_->callbacks());
  });
}

std::string Allocator::describe_idle(Address address) {
  return concat(format_address(address), " is in no live block: it was already freed, or never allocated");
}

std::string Allocator::describe_interior(Address address, Range block) {
  return concat(format_address(address), " is an interior pointer, ", address - block.begin,
                " bytes into the block of ", format_bytes(block.size()), " at ", format_address(block.begin));
}

Status Allocator::bad_pointer(const char* action, Address address) {
  const Result<darn_block_info> block = find_block(address);
  const std::string why =
      block.ok() ? describe_interior(address, Range::sized(to_address(block->address), block->size))
                 : block.message();
  return {DARN_INVALID_POINTER, concat("cannot ", action, " this pointer: ", why)};
}

}  // namespace darn::core
