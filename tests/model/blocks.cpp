// The model's blocks and streams.

#include <algorithm>

#include "model/model.hpp"

namespace darn::testing {
namespace {

bool overlap(const std::vector<Range>& some, const std::vector<Range>& others) {
  return std::ranges::any_of(some, [&](Range one) {
    return std::ranges::any_of(others, [&](Range other) { return one.overlaps(other); });
  });
}

}  // namespace

std::size_t Model::choose_size() {
  switch (choices_.below(5)) {
    case 0:
      return 1 + choices_.below(64 * kKiB);
    case 1:
      return 1 + choices_.below(64 * kKiB) * 64;
    case 2:
      return (1 + choices_.below(6)) * 7 * kMiB;  // sizes that recur, so that views are reused
    default:
      return 1 + choices_.below(64 * kKiB) * 800;
  }
}

void Model::allocate(Gpu& gpu) {
  Lane& lane = choices_.one_in(4) ? *choices_.among(gpu.lanes) : *gpu.favourite;
  if (!lane.allocates) return;
  for (const StreamHandle user : std::exchange(lane.owes_waits, {})) gpu.fake.wait_for(lane.stream, user);

  const std::size_t kind = choices_.below(32);
  Pool* pool = kind >= 28 && !gpu.pools.empty() ? &*choices_.among(gpu.pools) : nullptr;
  if (pool != nullptr && pool->is_graph) pool = nullptr;
  const int tag = pool != nullptr            ? pool->tag
                  : kind == 26 || kind == 27 ? static_cast<int>(kind % 2)
                                             : kNoTag;
  const bool streamless = kind == 25;
  std::optional<InPool> routed;
  if (pool != nullptr) routed.emplace(rig_, darn_pool_id{0, pool->id}, darn_route{}, gpu.ordinal);
  std::optional<Live> block = request(gpu, streamless ? StreamHandle::kAny : lane.stream, pool, tag,
                                      kind == 24 ? last_freed_ : Range{});
  if (!block) return;
  block->lane = streamless ? nullptr : &lane;
  gpu.fake.expect_usable(streamless ? gpu.lanes.back().stream : lane.stream, block->addresses);
  gpu.fake.launch(lane.stream, block->addresses);
  gpu.live.push_back(*block);
}

std::optional<Model::Live> Model::request(Gpu& gpu, StreamHandle stream, Pool* pool, int tag, Range at) {
  const std::size_t size = at.empty() ? choose_size() : at.size();
  const std::size_t in_use = gpu.fake.bytes_in_use();
  const bool had_host_pages = gpu.fake.host_bytes_in_use() > 0;
  if (pool != nullptr && gpu.capture != nullptr) pool->met_capture = true;
  const std::string before = observe(gpu);
  std::optional<InTag> tagged;
  if (tag != kNoTag) tagged.emplace(*rig_, kTags.at(static_cast<std::size_t>(tag)));
  Result<Address> address =
      at.empty() ? rig_->allocate(gpu.ordinal, size, stream) : device(gpu).allocate(size, stream, at.begin);
  const darn_status code = address.code();
  const std::string refusal = address.message();
  const darn_status excused = is_asleep(tag) ? DARN_INVALID_STATE
                              : at.empty()   ? DARN_OK
                                             : DARN_INVALID_ARGUMENT;
  if (!succeeds(at.empty() ? "a request" : "a request for an address", address.take_status(),
                {DARN_OUT_OF_MEMORY, excused})) {
    expect_unchanged(gpu, before, pool);
    if (code != DARN_OUT_OF_MEMORY) return {};
    check_refusal(gpu, size, pool, refusal);
    for (std::size_t drops = gpu.live.size() / 3; drops > 0; --drops)
      free_block(gpu, choices_.below(gpu.live.size()));
    return {};
  }
  if (*address % kAlignment != 0 || is_asleep(tag)) violation("a block is misaligned, or of a sleeping tag");
  if (!may_fail_ && !has_failed_ &&
      gpu.fake.bytes_in_use() > std::max(in_use, std::min(gpu.limit, options_.gpu.capacity - gpu.headroom)))
    violation("darn grew beyond its limit or into its headroom");

  if (pool != nullptr) pool->has_served = true;
  Live block{.addresses = Range::sized(*address, round_up(size, kAlignment)),
             .pool = pool == nullptr ? 0 : pool->id,
             .tag = tag};
  if (gpu.fake.is_on_host(block.addresses)) check_overflow(gpu, block, had_host_pages);
  occupy(gpu, block);
  if (overlap(block.bytes, gpu.unjoined)) violation("a capture reused memory before its streams had joined");
  for (const auto& [addresses, bytes] : gpu.unrouted) {
    if (overlap(block.bytes, bytes)) violation("a block lies where a graph without a pool writes");
  }
  for (const auto& [bytes, finished] : gpu.freed_under_peer) {
    if (overlap(block.bytes, bytes) && !finished())
      violation("memory was reused under unfinished work of a peer");
  }
  gpu.peak_blocks = std::max(gpu.peak_blocks, gpu.live.size() + 1);
  return block;
}

// The first block on the host must be one that the card would have refused, but for the margin.
void Model::check_overflow(Gpu& gpu, const Live& block, bool had_host_pages) {
  ++successes_["an overflow"];
  successes_["a mixed block"] += gpu.fake.bytes_on_host(block.addresses) < block.addresses.size() ? 1 : 0;
  if (block.pool != 0 || block.tag != kNoTag) violation("a block of a pool or a tag has overflowed");
  if (!may_fail_ && !has_failed_ && gpu.fake.host_bytes_in_use() > options_.settings.overflow.bytes)
    violation("darn holds more host pages than it may");
  if (!had_host_pages)
    check_refusal(gpu, block.addresses.size() + device(gpu).overflow.margin(), nullptr, "it has overflowed");
}

// The promise: outside a capture, nothing is out of a request's reach but the pages that live blocks touch,
// and those of other pools that are in use.
void Model::check_refusal(Gpu& gpu, std::size_t size, const Pool* pool, const std::string& message) {
  const bool capturing = std::ranges::any_of(gpus_, [](const Gpu& each) { return each.capture != nullptr; });
  if (may_fail_ || has_failed_ || capturing || gpu.fake.has_graphs() || options_.settings.check ||
      options_.settings.strategy == DARN_STRATEGY_BINS)
    return;
  Bytes unreachable;
  for (const auto& [begin, end] : gpu.occupied) unreachable.push_back({begin, end});
  for (const Pool& other : gpu.pools) {
    if (other.met_capture && other.tag != kNoTag) return;  // a wake puts its idle pages where we cannot see
    if (&other != pool || other.met_capture)
      std::ranges::copy(other.ever_used, std::back_inserter(unreachable));
  }
  const std::size_t kept = gpu.fake.bytes_pinned_by(unreachable);
  ++successes_["a check of a refusal"];
  if (kept + round_up(size, kGranule) <= std::min(gpu.limit, options_.gpu.capacity - gpu.headroom))
    violation(concat("a request was refused with only ", format_bytes(kept), " out of reach: ", message));
}

void Model::occupy(Gpu& gpu, Live& block) {
  block.bytes = gpu.fake.physical(block.addresses);
  for (const Range bytes : block.bytes) {
    const auto after = gpu.occupied.lower_bound(bytes.end);
    if (after != gpu.occupied.begin() && std::prev(after)->second > bytes.begin)
      violation("two live blocks share physical bytes");
    gpu.occupied[bytes.begin] = bytes.end;
  }
  for (Pool& pool : gpu.pools) {
    if (pool.id == block.pool) {
      std::ranges::copy(block.bytes, std::back_inserter(pool.ever_used));
    } else if (pool.is_graph && overlap(block.bytes, pool.ever_used)) {
      violation("a block lies where another pool's graph writes");
    }
  }
}

void Model::vacate(Gpu& gpu, Live& block) {
  for (const Range bytes : std::exchange(block.bytes, {})) gpu.occupied.erase(bytes.begin);
}

void Model::free_block(Gpu& gpu, std::size_t index) {
  Live block = gpu.live[index];
  gpu.live.erase(gpu.live.begin() + static_cast<std::ptrdiff_t>(index));
  if (!is_asleep(block.tag) && gpu.fake.physical(block.addresses) != block.bytes)
    violation("the pages under a live block changed");
  std::erase_if(gpu.freed_under_peer, [](const auto& entry) { return entry.second(); });
  for (const auto& finished : block.peer_uses) gpu.freed_under_peer.emplace_back(block.bytes, finished);
  if (block.used_on_fork) std::ranges::copy(block.bytes, std::back_inserter(gpu.unjoined));
  vacate(gpu, block);
  must(rig_->free(block.addresses.begin));
  last_freed_ = block.addresses;
  if (block.lane != nullptr)
    std::ranges::copy(block.unrecorded_users, std::back_inserter(block.lane->owes_waits));
}

// It ends with frees whose uses are unfinished, for the later steps to meet.
void Model::burst(Gpu& gpu) {
  Lane& lane = *gpu.favourite;
  if (!lane.allocates) return;
  for (const StreamHandle user : std::exchange(lane.owes_waits, {})) gpu.fake.wait_for(lane.stream, user);
  const bool streamless = choices_.one_in(4);
  for (std::size_t count = 130 + choices_.below(64); count > 0; --count) {
    Result<Address> address =
        rig_->allocate(gpu.ordinal, kKiB, streamless ? StreamHandle::kAny : lane.stream);
    if (!succeeds("a request in a burst", address.take_status(), {DARN_OUT_OF_MEMORY})) return;
    Live block{.addresses = Range::sized(*address, kKiB), .lane = streamless ? nullptr : &lane};
    occupy(gpu, block);
    gpu.fake.expect_usable(streamless ? gpu.lanes.back().stream : lane.stream, block.addresses);
    const StreamHandle user = choices_.among(gpu.lanes)->stream;
    gpu.fake.wait_for(user, lane.stream);
    if (streamless || succeeds("a recorded use", rig_->record_stream(*address, gpu.ordinal, user)))
      gpu.fake.launch(user, block.addresses);
    gpu.live.push_back(block);
    gpu.peak_blocks = std::max(gpu.peak_blocks, gpu.live.size());
    free_block(gpu, gpu.live.size() - 1);
    if (count % 24 == 0) gpu.fake.finish(user);
  }
  const Call call(device(gpu).lock);
  successes_["a burst that leaves a batch"] += device(gpu).ledger.pending().batched_uses() > 0 ? 1 : 0;
}

// Either the use is recorded, or the owner waits for it as late as it may: just before its next allocation.
void Model::use_elsewhere(Gpu& gpu) {
  const std::size_t index = choices_.below(gpu.live.size());
  Live& block = gpu.live[index];
  if (block.lane == nullptr || is_asleep(block.tag)) return;
  Gpu& host = choices_.one_in(8) ? gpus_[gpu.ordinal == 0 ? 1 : 0] : gpu;
  const Lane& user = *choices_.among(host.lanes);
  const bool recorded = &host != &gpu || block.lane->records_all_uses || !user.vouched || choices_.one_in(2);
  if (recorded &&
      !succeeds("a recorded use", rig_->record_stream(block.addresses.begin, host.ordinal, user.stream)))
    return;
  if (&host != &gpu) {
    host.fake.launch(user.stream, {});
    block.peer_uses.push_back(host.fake.watch(user.stream));
    return;
  }
  gpu.fake.wait_for(user.stream, block.lane->stream);
  gpu.fake.launch(user.stream, block.addresses);
  if (recorded) return;
  block.unrecorded_users.push_back(user.stream);
  if (choices_.one_in(2)) return;

  // The worst case: the owner looks idle at once, and another stream asks next.
  const StreamHandle owner = block.lane->stream;
  free_block(gpu, index);
  gpu.fake.finish(owner);
  if (Lane& next = *choices_.among(gpu.lanes); next.allocates) gpu.favourite = &next;
}

// The new stream gets the old one's handle, and is in no way ordered behind its work.
void Model::replace_stream(Gpu& gpu) {
  Lane& lane = *choices_.among(gpu.lanes);
  if (lane.vouched && !lane.records_all_uses) return;
  for (std::size_t i = gpu.live.size(); i-- > 0;) {
    if (gpu.live[i].lane == &lane) free_block(gpu, i);
  }
  for (Live& block : gpu.live) {
    if (std::erase(block.unrecorded_users, lane.stream) > 0) gpu.fake.finish(lane.stream);
  }
  for (Lane& other : gpu.lanes) {
    if (std::erase(other.owes_waits, lane.stream) > 0) gpu.fake.finish(lane.stream);
  }
  lane.owes_waits.clear();
  if (lane.vouched) device(gpu).retire_stream(lane.stream);
  gpu.fake.destroy_stream(lane.stream);
  lane.stream = gpu.fake.create_stream();
  if (lane.records_all_uses)
    lane.vouched = succeeds("vouching", device(gpu).vouch_stream(lane.stream, DARN_VOUCH_USES_RECORDED));
}

// Another library captures a few temporaries, replays its graphs, or destroys them all.
void Model::capture_without_route(Gpu& gpu) {
  Lane& lane = *choices_.among(gpu.lanes);
  if (!lane.may_capture) {
    for (const auto& [addresses, bytes] : gpu.unrouted) {
      if (gpu.fake.physical(addresses) != bytes) violation("the pages under a graph changed");
      gpu.fake.launch(lane.stream, addresses);
    }
    if (choices_.one_in(2)) destroy_unrouted_graphs(gpu);
    return;
  }
  std::vector<std::pair<Range, Bytes>> temporaries;
  gpu.fake.begin_capture(lane.stream);
  for (std::size_t count = 1 + choices_.below(3); count > 0; --count) {
    const std::optional<Live> block = request(gpu, lane.stream, nullptr, kNoTag);
    if (!block) break;
    if (gpu.fake.is_on_host(block->addresses)) violation("a block of a graph has overflowed");
    temporaries.emplace_back(block->addresses, block->bytes);
    gpu.live.push_back(*block);
    free_block(gpu, gpu.live.size() - 1);
    ++successes_["a capture without a route"];
  }
  if (!gpu.fake.end_capture(lane.stream)) violation("a capture was invalidated");
  std::ranges::copy(temporaries, std::back_inserter(gpu.unrouted));
}

void Model::destroy_unrouted_graphs(Gpu& gpu) {
  gpu.fake.finish_all();
  gpu.fake.destroy_graphs();
  gpu.unrouted.clear();
}

}  // namespace darn::testing
