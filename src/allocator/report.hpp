#pragma once

// What a device tells about itself. Each function takes the device lock.

#include <optional>
#include <vector>

#include "allocator/device_parts.hpp"
#include "pools/layout.hpp"

namespace darn::core {

struct Snapshot {
  std::vector<SegmentLayout> segments;
  std::vector<Entry> history;
  std::vector<Context> contexts;  // owners of what the blocks point to
};

darn_stats read_stats(DeviceParts& device);
darn_usage read_usage(DeviceParts& device);
void reset_peaks(DeviceParts& device);
void reset_totals(DeviceParts& device);
Result<darn_device_info> describe_device(DeviceParts& device);
Snapshot take_snapshot(DeviceParts& device, std::optional<darn_pool_id> id, bool with_history);

// The time of these two does not depend on the number of blocks.
std::optional<darn_block_info> find_live_block(DeviceParts& device, Address address);  // that contains it
bool owns(DeviceParts& device, Address address);

// `block` is 0 for a note about the device. Returns false if no live block starts there.
bool add_note(DeviceParts& device, Address block);

Status verify(DeviceParts& device);  // see Note [Checking]
void validate(DeviceParts& device);  // aborts unless the books agree

}  // namespace darn::core
