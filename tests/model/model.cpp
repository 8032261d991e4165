// The model's steps, and what it checks of a whole device.

#include "model/model.hpp"

#include <algorithm>

namespace darn::testing {

std::size_t Choices::below(std::size_t bound) {
  std::size_t value = 0;
  for (std::size_t range = 1; range < bound && !bytes_.empty(); range *= 256) {
    value = value * 256 + bytes_.front();
    bytes_ = bytes_.subspan(1);
  }
  return value % bound;
}

Model::Options Model::Options::choose(Choices& choices) {
  Options options;
  options.injects_failures = choices.one_in(2);
  options.gpu.fence = !choices.one_in(4);
  options.gpu.virtual_memory = !choices.one_in(8);
  options.gpu.quirks.queries_touch_streams = options.gpu.quirks.waits_break_all_captures = choices.one_in(4);
  options.settings.check = choices.one_in(8);
  options.settings.check_quarantine = 32 * kMiB;
  const std::size_t three_choices = choices.below(16);
  options.settings.pending_budget = three_choices % 4 * 32 * kMiB;
  options.gpu.tapped = three_choices % 8 >= 4;
  options.settings.overflow = {.bytes = three_choices / 8 * 128 * kMiB};
  options.settings.pinned_idle_limit = {.bytes = choices.below(4) * 4 * kMiB};
  options.settings.bins = {.growth = 4, .largest = 12, .most_cached = 64 * kMiB};
  if (choices.one_in(2)) options.settings.view_limits = {.views = 4, .mappings = 64};
  if (choices.one_in(4)) options.settings.strategy = static_cast<darn_strategy>(choices.below(4));
  return options;
}

Model::Model(Choices choices, const Options& options)
    : choices_(choices), options_(options), rig_(options.settings, options.gpu) {
  if (options.has_tracker)
    rig_->add_callbacks({.on_event = [](void* /*user*/, const darn_event* /*event*/) {}});
  gpus_.reserve(2);
  set_up(gpus_.emplace_back(Gpu{0, rig_.gpu}));
  set_up(gpus_.emplace_back(Gpu{1, rig_.second_gpu}));
}

void Model::set_up(Gpu& gpu) {
  const auto vouched = [&](darn_vouch promise) {
    const StreamHandle stream = gpu.fake.create_stream();
    must(device(gpu).vouch_stream(stream, promise));
    return stream;
  };
  const darn_vouch usual = options_.vouch_falsely ? DARN_VOUCH_USES_RECORDED : DARN_VOUCH_ALIVE;
  gpu.lanes = {
      {.stream = kMain},
      {.stream = vouched(usual)},
      {.stream = vouched(options_.vouch_falsely ? usual : DARN_VOUCH_ALIVE_MAY_CAPTURE),
       .may_capture = !options_.vouch_falsely},
      {.stream = vouched(DARN_VOUCH_USES_RECORDED), .records_all_uses = true},
      {.stream = gpu.fake.create_stream(), .vouched = false, .may_capture = true},
      {.stream = vouched(DARN_VOUCH_ALIVE), .allocates = false},
      {.stream = gpu.fake.create_stream(), .allocates = false, .vouched = false},
  };
  gpu.favourite = gpu.lanes.data();
  gpu.capturing = vouched(DARN_VOUCH_ALIVE);
  gpu.fork = vouched(DARN_VOUCH_ALIVE);
}

std::vector<std::string> Model::run() {
  for (int steps = 0; !choices_.is_spent() && violations_.empty(); ++steps) {
    const std::size_t dice = choices_.below(256);
    Gpu& gpu = gpus_[dice % 8 == 7 ? 1 : 0];
    may_fail_ = options_.injects_failures && dice >= 240;
    if (may_fail_)
      gpu.fake.fail_after(choices_.below(dice % 2 == 0 ? 8 : 128),
                          dice >= 248 ? DARN_OUT_OF_MEMORY : DARN_DRIVER_ERROR);
    step(gpu);
    has_failed_ = (may_fail_ && gpu.fake.disarm()) || has_failed_;
    for (Gpu& each : gpus_) std::ranges::copy(each.fake.take_complaints(), std::back_inserter(violations_));
    if (steps % 32 == 0) validate(device(gpu));
  }
  may_fail_ = false;
  if (violations_.empty()) wind_up();
  for (Gpu& gpu : gpus_) {
    if (gpu.capture != nullptr) gpu.fake.end_capture(gpu.capturing);
  }
  return violations_;
}

void Model::step(Gpu& gpu) {
  const std::size_t dice = choices_.below(256);
  if (dice < 2 && options_.has_bursts) return burst(gpu);
  if (dice < 84 || gpu.live.empty()) return allocate(gpu);
  if (dice < 168)
    return free_block(gpu, choices_.one_in(2) ? gpu.live.size() - 1 : choices_.below(gpu.live.size()));
  if (dice < 196) return use_elsewhere(gpu);
  if (dice < 208) return gpu.fake.finish(choices_.among(gpu.lanes)->stream);
  if (dice < 214) return gpu.fake.finish_all();
  if (dice < 217) return void(gpu.favourite = &*choices_.among(gpu.lanes));
  if (dice < 219) return replace_stream(gpu);
  if (dice < (gpu.capture == nullptr ? 220 : 238)) return step_capture(gpu);
  if (dice < 228) return allocate(gpu);
  if (dice < 229) return capture_without_route(gpu);
  if (dice < 230 && options_.gpu.tapped && choices_.one_in(2))
    return void(successes_["room for a neighbour"] +=
                gpu.fake.listener->make_room(gpu.ordinal, kMiB) ? 1 : 0);
  if (dice < 230) return refuse_first_request(gpu);
  if (dice < 244) return use_pool(gpu);
  if (dice < 246) return check_statistics(gpu);
  if (dice < 247) return check_snapshot(gpu);
  if (dice < 249) return change_settings(gpu);
  if (dice < 251) return use_pinned(gpu);
  if (dice < 252) return refuse_arguments(gpu);
  if (dice < 255) return sleep_or_wake(static_cast<int>(choices_.below(kTags.size())));
  succeeds("trim", device(gpu).reclaimer.trim());
}

void Model::wind_up() {
  for (Gpu& gpu : gpus_) {
    if (gpu.capture != nullptr) end_capture(gpu);
    destroy_unrouted_graphs(gpu);
    while (!gpu.live.empty()) free_block(gpu, 0);
    while (!gpu.pools.empty()) release_pool(gpu, gpu.pools.begin());
  }
  for (Gpu& gpu : gpus_) {
    succeeds("the last trim", device(gpu).reclaimer.trim());
    check_statistics(gpu);
    if (gpu.fake.bytes_in_use() + gpu.fake.host_bytes_in_use() != 0)
      violation("trimming an empty heap left memory behind");
  }
  for (const char* tag : kTags) succeeds("the last wake", rig_->wake(tag), {DARN_INVALID_ARGUMENT});
  for (const Range block : pinned_) succeeds("a pinned free", rig_->free_pinned(block.begin));
  succeeds("a pinned trim", rig_->pinned().trim());
  if (rig_->pinned().stats().reserved_bytes.all.current != 0) violation("trimming left pinned memory behind");
  succeeds("verifying", rig_->verify());
}

bool Model::succeeds(const char* what, const Status& status, std::initializer_list<darn_status> excused) {
  successes_[what] += status.ok() ? 1 : 0;
  const bool injected = may_fail_ && status.message().find("by injection") != std::string::npos;
  if (!status.ok() && !injected && std::ranges::count(excused, status.code()) == 0)
    violation(concat(what, " failed: ", status.message()));
  return status.ok();
}

// A page that the driver refused to take back is no longer reserved, but is in use until a later try.
void Model::check_statistics(Gpu& gpu) {
  const darn_stats stats = read_stats(device(gpu));
  const auto expect = [&](const char* name, std::int64_t reported, std::size_t right) {
    if (reported != static_cast<std::int64_t>(right))
      violation(concat(name, " is ", reported, ", not ", right));
  };
  std::size_t live_bytes = 0;
  for (const Live& block : gpu.live) live_bytes += must(rig_->find_block(block.addresses.begin)).size;
  expect("the count of live blocks", stats.live_blocks.all.current, gpu.live.size());
  expect("its peak", stats.live_blocks.all.peak, gpu.peak_blocks);
  expect("live bytes", stats.live_bytes.all.current, live_bytes);
  if (!has_failed_) expect("reserved bytes", stats.reserved_bytes.all.current, gpu.fake.bytes_in_use());
  if (!has_failed_) expect("overflow bytes", stats.overflow_bytes.current, gpu.fake.host_bytes_in_use());
  if (choices_.one_in(4)) {
    reset_peaks(device(gpu));
    reset_totals(device(gpu));
    gpu.peak_blocks = gpu.live.size();
  }
}

void Model::check_snapshot(Gpu& gpu) {
  std::int64_t bytes = 0;
  std::size_t live = 0;
  for (const SegmentLayout& layout : take_snapshot(device(gpu), {}, true).segments) {
    bytes += static_cast<std::int64_t>(layout.segment.size);
    for (const darn_block_info& block : layout.blocks) live += block.pending == 0 ? 1 : 0;
  }
  const darn_stats stats = read_stats(device(gpu));
  if (live != gpu.live.size() ||
      bytes != stats.reserved_bytes.all.current + stats.sleeping_bytes + stats.overflow_bytes.current)
    violation("a snapshot does not add up");
}

void Model::change_settings(Gpu& gpu) {
  switch (choices_.below(5)) {
    case 0:
      gpu.limit = choices_.one_in(2) ? kMaxRequest : (2 + choices_.below(6)) * options_.gpu.capacity / 8;
      return device(gpu).set_limit({.bytes = gpu.limit});
    case 1:
      gpu.headroom = choices_.below(3) * 16 * kMiB;
      return device(gpu).set_headroom({.bytes = gpu.headroom});
    case 2:
      return rig_->set_history({.max_events = choices_.below(3) * 8});
    case 4:
      return device(gpu).memories.set_plain({.blocks = choices_.one_in(3)});
    default:
      succeeds("peer access", rig_->enable_peer_group(std::array{0, 1}));
  }
}

// The first GPU pins. A new stream, which has waited for nothing, stands in for the host.
void Model::use_pinned(Gpu& gpu) {
  if (gpu.ordinal != 0) return void(succeeds("a pinned trim", rig_->pinned().trim()));
  if (!pinned_.empty() && choices_.one_in(2)) {
    const auto block = choices_.among(pinned_);
    const StreamHandle stream = choices_.among(gpu.lanes)->stream;
    if (succeeds("a pinned use", rig_->record_pinned(block->end - 1, 0, stream).take_status()))
      gpu.fake.launch(stream, *block);
    succeeds("a pinned free", rig_->free_pinned(block->begin));
    pinned_.erase(block);
    return;
  }
  const std::size_t size = 1 + choices_.below(kMiB);
  Result<Address> address = rig_->allocate_pinned(0, size);
  if (!succeeds("pinning", address.take_status())) return;
  const Range block = Range::sized(*address, size);
  const StreamHandle host = gpu.fake.create_stream();
  gpu.fake.expect_usable(host, block);
  gpu.fake.destroy_stream(host);
  if (std::ranges::any_of(pinned_, [&](Range other) { return other.overlaps(block); }))
    violation("two pinned blocks overlap");
  pinned_.push_back(block);
}

}  // namespace darn::testing
