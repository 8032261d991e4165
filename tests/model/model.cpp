#include "model/model.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace darn::testing {

Model::Model(std::uint64_t seed, const Options& options)
    : options_(options), rig_(options.settings, options.gpu), random_(seed) {
  const darn_vouch usual = options.vouch_falsely ? DARN_VOUCH_USES_RECORDED : DARN_VOUCH_ALIVE;
  lanes_ = {
      {.stream = kMain},
      {.stream = rig_.vouched_stream(usual)},
      {.stream = rig_.vouched_stream(usual)},
      {.stream = rig_.vouched_stream(DARN_VOUCH_USES_RECORDED), .records_all_uses = true},
      {.stream = rig_.gpu.create_stream(), .vouched = false},
      {.stream = rig_.vouched_stream(), .allocates = false},
      {.stream = rig_.gpu.create_stream(), .allocates = false, .vouched = false},
  };
}

std::vector<std::string> Model::run(int steps) {
  for (int i = 0; i < steps && violations_.empty(); ++i) {
    step();
    for (const std::string& complaint : rig_.gpu.take_complaints()) violation(complaint);
    if (i % 64 == 0) rig_.device().validate();
  }
  if (!violations_.empty()) return violations_;

  while (!live_.empty()) free_block(0);
  must(rig_.device().trim());
  check_statistics();
  if (rig_.gpu.bytes_in_use() != 0) violation("trimming an empty heap left memory behind");
  return violations_;
}

void Model::step() {
  const std::size_t dice = below(1000);
  if (dice < 400 || live_.empty()) {
    allocate();
  } else if (dice < 770) {
    free_block(below(2) == 0 ? live_.size() - 1 : below(live_.size()));
  } else if (dice < 890) {
    use_elsewhere();
  } else if (dice < 945) {
    rig_.gpu.finish(lanes_[below(lanes_.size())].stream);
  } else if (dice < 965) {
    rig_.gpu.finish_all();
  } else if (dice < 975) {
    favourite_ = below(lanes_.size());
  } else if (dice < 985) {
    replace_stream();
  } else if (dice < 997) {
    check_statistics();
  } else {
    must(rig_.device().trim());
  }
}

std::size_t Model::random_size() {
  switch (below(5)) {
    case 0:
      return 1 + below(64 * kKiB);
    case 1:
      return 1 + below(4 * kMiB);
    case 2:
      return (1 + below(6)) * 9 * kMiB;  // sizes that recur, so that views are reused
    default:
      return 1 + below(80 * kMiB);
  }
}

void Model::allocate() {
  const std::size_t index = below(4) == 0 ? below(lanes_.size()) : favourite_;
  Lane& lane = lanes_[index];
  if (!lane.allocates) return;
  for (const StreamHandle user : std::exchange(lane.owes_waits, {})) rig_.gpu.wait_for(lane.stream, user);

  const std::size_t size = random_size();
  const Result<Address> address = rig_->allocate(0, size, lane.stream);
  if (!address.ok()) {
    if (address.code() != DARN_OUT_OF_MEMORY) violation(address.message());
    check_refusal(size);
    for (std::size_t drops = live_.size() / 3; drops > 0; --drops) free_block(below(live_.size()));
    return;
  }
  if (*address % kAlignment != 0) violation("a block is misaligned");

  const Range block = Range::sized(*address, round_up(size, kAlignment));
  rig_.gpu.expect_usable(lane.stream, block);
  rig_.gpu.launch(lane.stream, block);
  live_.push_back({.addresses = block, .lane = index, .bytes = rig_.gpu.physical(block)});
  for (const Range bytes : live_.back().bytes) {
    const auto after = occupied_.lower_bound(bytes.end);
    if (after != occupied_.begin() && std::prev(after)->second > bytes.begin) {
      violation("two live blocks share physical bytes");
    }
    occupied_[bytes.begin] = bytes.end;
  }
  live_bytes_ += block.size();
  peak_live_bytes_ = std::max(peak_live_bytes_, live_bytes_);
}

// After a refusal, only pages that hold part of a live block may be missing. No page here exceeds 6 MiB.
void Model::check_refusal(std::size_t size) {
  if (options_.settings.strategy != DARN_STRATEGY_STITCH || !options_.gpu.virtual_memory) return;
  const std::size_t room = std::min(options_.gpu.capacity, options_.settings.limit.of(options_.gpu.capacity));
  if (live_bytes_ + occupied_.size() * 12 * kMiB + round_up(size, kGranule) <= room) {
    violation(concat("a request for ", format_bytes(size), " was refused with ", format_bytes(live_bytes_),
                     " live"));
  }
}

void Model::free_block(std::size_t index) {
  const Live block = live_[index];
  live_.erase(live_.begin() + static_cast<std::ptrdiff_t>(index));
  if (rig_.gpu.physical(block.addresses) != block.bytes) violation("the pages under a live block changed");
  for (const Range bytes : block.bytes) occupied_.erase(bytes.begin);
  live_bytes_ -= block.addresses.size();
  rig_.free(block.addresses);
  std::ranges::copy(block.unrecorded_users, std::back_inserter(lanes_[block.lane].owes_waits));
}

// Either the use is recorded, or the owner waits for it as late as it may: just before its next allocation.
void Model::use_elsewhere() {
  Live& block = live_[below(live_.size())];
  const Lane& owner = lanes_[block.lane];
  const Lane& user = lanes_[below(lanes_.size())];
  rig_.gpu.wait_for(user.stream, owner.stream);
  if (owner.records_all_uses || !user.vouched || below(2) == 0) {
    rig_.use_on(user.stream, block.addresses);
  } else {
    rig_.gpu.launch(user.stream, block.addresses);
    block.unrecorded_users.push_back(user.stream);
  }
}

// The new stream gets the old one's handle, and is in no way ordered behind its work.
void Model::replace_stream() {
  const std::size_t index = below(lanes_.size());
  Lane& lane = lanes_[index];
  if (lane.vouched) return;
  for (std::size_t i = live_.size(); i-- > 0;) {
    if (live_[i].lane == index) free_block(i);
  }
  lane.owes_waits.clear();
  rig_.gpu.destroy_stream(lane.stream);
  lane.stream = rig_.gpu.create_stream();
}

void Model::check_statistics() {
  const darn_stats stats = rig_.stats();
  const auto expect = [&](const char* name, std::int64_t reported, std::size_t right) {
    if (reported != static_cast<std::int64_t>(right))
      violation(concat(name, " is ", reported, ", not ", right));
  };
  expect("the count of live blocks", stats.live_blocks.all.current, live_.size());
  expect("live bytes", stats.live_bytes.all.current, live_bytes_);
  expect("peak live bytes", stats.live_bytes.all.peak, peak_live_bytes_);
  expect("reserved bytes", stats.reserved_bytes.all.current, rig_.gpu.bytes_in_use());
  if (rig_.gpu.bytes_in_use() > options_.settings.limit.of(options_.gpu.capacity))
    violation("the limit is exceeded");
}

}  // namespace darn::testing
