#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/lock.hpp"
#include "heap/block.hpp"
#include "streams/timeline.hpp"

namespace darn::core {

// A use of a block on a stream other than its own, perhaps of another device.
struct StreamUse {
  Timeline* timeline = nullptr;
  Stream stream;

  bool same_as(const StreamUse& other) const {
    return timeline == other.timeline && stream.key == other.stream.key;
  }
};

// Freed blocks that wait for their recorded uses. Each stream has its own queue, so a slow one holds back
// only its own blocks. The device lock guards it.
class PendingFrees {
 public:
  bool empty() const { return queues_.empty(); }

  void add(Block* block, std::span<const StreamUse> uses);

  // Removes and returns the blocks whose uses have all finished.
  std::vector<Block*> take_finished();

  // False once every queue has been waited on for `patience` without moving.
  bool worth_waiting(Clock::duration patience);

  // The devices on which some block waits.
  std::vector<Timeline*> timelines() const;

 private:
  struct Queue {
    std::deque<std::pair<Ticket, Block*>> entries;
    std::optional<Clock::time_point> awaited_since;
  };

  // Tickets for the fence share one queue per device, which has no stream key.
  std::map<std::pair<Timeline*, std::optional<StreamKey>>, Queue> queues_;
  std::unordered_map<Block*, std::size_t> open_tickets_;
};

}  // namespace darn::core
