#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "darn/types.h"
#include "driver/driver.hpp"
#include "observe/journal.hpp"

namespace darn::core {

// What a caller keeps with an event or a block. Dropping the last copy calls the caller, so that must not
// happen under a lock.
using Context = std::shared_ptr<void>;

// Destroying these calls the caller back, so it waits until no lock is held.
using Dropped = std::vector<std::shared_ptr<const void>>;

// Everything that callers have asked to be told. Immutable once it is in use.
struct Hooks {
  darn_history_options history{};
  std::vector<darn_callbacks> callbacks;
  bool wants_events = false;
  Journal* journal = nullptr;

  Context capture(darn_action action) const;
};

inline darn_event make_event(darn_action action, int device, Range range, StreamHandle stream,
                             darn_pool_id pool) {
  return {.action = action,
          .device = device,
          .address = range.begin,
          .size = range.end - range.begin,
          .stream = to_pointer(static_cast<Address>(stream)),
          .pool = pool};
}

// An event, and the owners of the contexts that it points to.
struct Entry {
  darn_event event{};
  Context context;
  Context block_context;
};

// The recent events of one device. The device lock guards it.
class History {
 public:
  void configure(const Hooks& hooks, bool clear);

  // Stamps the event, keeps it unless it is skipped, and tells the callbacks.
  void record(const Hooks& hooks, darn_event event, const Context& context,
              const Context& block_context = {});

  std::vector<Entry> entries() const;

  // Holds on to something whose destructor calls a caller, until end_call() moves it out of the lock.
  void drop(std::shared_ptr<const void> owned) {
    if (owned != nullptr) dropped_.push_back(std::move(owned));
  }

  // The events of one call share one reading of the clock.
  Dropped end_call() {
    call_time_ns_ = 0;
    return std::exchange(dropped_, {});
  }

 private:
  struct Ring {
    std::vector<Entry> entries;
    std::size_t oldest = 0;
  };

  void discard(Entry& entry);

  std::int64_t call_time_ns_ = 0;
  Ring events_;
  Ring notes_;  // apart, so that they cannot crowd the events out
  Dropped dropped_;
};

}  // namespace darn::core
