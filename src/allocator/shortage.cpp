// The out-of-memory error, and the shares of a device's memory that it names.

#include "allocator/shortage.hpp"

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/text.hpp"

namespace darn::core {
namespace {

std::size_t sum(const Shortage::Shares& shares) {
  std::size_t bytes = 0;
  for (const auto& [name, share] : shares) bytes += share;
  return bytes;
}

std::string list_shares(const Shortage::Shares& shares, const char* state) {
  constexpr std::size_t kMostNamed = 3;
  std::vector<std::pair<std::size_t, std::string>> largest;
  for (const auto& [name, share] : shares) largest.emplace_back(share, name);
  std::ranges::sort(largest, std::greater());
  std::string text;
  std::size_t rest = sum(shares);
  for (std::size_t i = 0; i < std::min(largest.size(), kMostNamed); ++i) {
    text += concat(", ", format_bytes(largest[i].first), " ", state, " ", largest[i].second);
    rest -= largest[i].first;
  }
  return rest == 0
             ? text
             : concat(text, ", ", format_bytes(rest), " ", state, " ", largest.size() - kMostNamed, " more");
}

std::string list_processes(const std::vector<ProcessMemory>& processes) {
  std::string text;
  for (const auto& [pid, bytes] : processes) {
    text += concat(pid == getpid() ? "Including non-PyTorch memory, this process" : concat("Process ", pid),
                   " has ", format_bytes(bytes), " memory in use. ");
  }
  return text;
}

// The first remedy that would have been enough, from the cheapest to the dearest.
std::string advise(const Shortage& s) {
  constexpr std::size_t kUsualContext = kGiB;
  if (s.requested > s.total) return "No device of this size can hold it: check the size, or split the work.";
  const std::size_t unused = s.free.value_or(less(s.total, s.reserved()));
  const std::size_t under_limit = less(s.limit, s.reserved());
  const std::size_t above_headroom = less(unused, s.headroom);
  const std::size_t needed = less(s.requested, s.idle);
  const std::size_t missing = less(needed, std::min(under_limit, above_headroom));

  if (s.capturing && s.idle + sum(s.pending) > 0 && sum(s.pending) >= missing)
    return "darn cannot wait for the device while a capture may be in progress: empty the cache before the "
           "capture.";
  if (under_limit < needed && above_headroom >= needed)
    return "Raise the limit, which is darn's setting `limit` or PyTorch's memory fraction.";
  if (under_limit >= needed && above_headroom < needed && unused >= needed)
    return "Lower the setting `headroom`.";
  if (missing > 0 && sum(s.kept) >= missing)
    return "Destroy the graphs or pools that keep idle memory, or let graphs share one pool.";
  if (missing > 0 && under_limit >= needed && less(s.outside(), kUsualContext) >= missing)
    return "Free what other processes or libraries hold on this GPU; nvidia-smi lists the processes.";
  if (missing > 0 && s.stranded >= missing) {
    if (s.is_plain)
      return "Plain blocks cannot join holes: ask for fewer, or remove expandable_segments:False.";
    return s.stitches ? "Allocate long-lived small blocks together and early, so that they pin fewer pages."
                      : "Use the strategy `stitch`, which can join holes.";
  }
  return "Keep less live, as with a smaller batch; `darn run --report` shows what holds most.";
}

std::string awaited_by(const std::vector<StreamUse>& uses) {
  if (uses.empty()) return "the check";
  const StreamHandle first = uses.front().stream.handle;
  if (first == StreamHandle::kAny) return "the whole device";
  return concat(name_of(first), uses.size() > 1 ? " and others" : "");
}

Shortage take_stock(DeviceParts& device, const Pool* wanting) DARN_LOCKED {
  Shortage stock{
      .device = device.ordinal,
      .total = device.budget.total(),
      .limit = device.budget.limit(),
      .headroom = device.budget.headroom(),
      .stitches = wanting == nullptr || wanting->heap() != nullptr || wanting->segments() == nullptr,
      .capturing = device.timeline.may_be_capturing()};
  if (const Result<MemoryInfo> memory = device.driver->memory_info(); memory.ok()) stock.free = memory->free;
  for (const auto& [key, pool] : device.pools.all()) {
    if (is_overflow(pool.id)) continue;
    stock.sleeping += pool.sleeping_bytes();
    if (pool.sleeping_bytes() > 0) {
      stock.live += static_cast<std::size_t>(pool.reserved.all.current);
      continue;
    }
    Usage usage;
    for (const PoolMemory* memory : pool.memories()) memory->add_usage(usage);
    stock.live += usage.live;
    if (usage.captured > 0) stock.kept["graphs that were captured without a pool"] += usage.captured;
    const bool is_own = &pool == wanting && (!pool.is_frozen() || stock.capturing);
    if (is_own || !is_private(pool.id) || pool.is_unused()) {
      stock.stranded += usage.stranded;
      stock.idle += usage.whole;
    } else if (const std::size_t idle = usage.stranded + usage.whole; idle > 0) {
      stock.kept[concat(pool.is_frozen() ? "graph " : "", name_of(pool.id))] = idle;
    }
  }
  const BlockLedger::CardParts parts = device.ledger.card_parts();
  stock.stranded -= parts.bytes;
  stock.live += parts.bytes - parts.pending;
  for (const auto& [block, record] : device.ledger.records()) {
    const Guard guard(record.arena->lock);
    const Pool& pool = *record.arena->pool;
    const Block* on_card = is_overflow(pool.id) ? record.on_card.block : block;
    if (block->state == Block::State::kPending && pool.sleeping_bytes() == 0 && on_card != nullptr)
      stock.pending[awaited_by(record.uses)] += on_card->size;
  }
  return stock;
}

}  // namespace

std::size_t Shortage::reserved() const { return live + sum(pending) + sum(kept) + stranded + idle; }

std::size_t Shortage::outside() const { return free ? less(total, *free + reserved()) : 0; }

darn_usage count_shares(DeviceParts& device) {
  const Shortage stock = take_stock(device, nullptr);
  return {.stranded_bytes = static_cast<std::int64_t>(stock.stranded),
          .idle_bytes = static_cast<std::int64_t>(stock.idle),
          .pool_bytes = static_cast<std::int64_t>(sum(stock.kept)),
          .outside_bytes = static_cast<std::int64_t>(stock.outside())};
}

// The first two sentences, the list of processes and "allowed" keep PyTorch's wording, which programs match.
std::string Shortage::message() const {
  const char* unit = stitches && !is_plain ? "pages" : "segments";
  return concat(
      "out of memory. Tried to allocate ", format_bytes(requested), ". GPU ", device,
      " has a total capacity of ", format_bytes(total), " of which ",
      free ? format_bytes(*free) : "an unknown amount", " is free. ", list_processes(processes),
      limit < total ? concat(format_bytes(limit), " allowed; ") : "", "darn holds ", format_bytes(reserved()),
      ": ", format_bytes(live), " live", list_shares(pending, "pending on"), list_shares(kept, "idle in"),
      ", ", format_bytes(stranded), " stranded in partly used ", unit, " and ", format_bytes(idle),
      " in idle ", unit, ". ",
      free ? concat(format_bytes(outside()), " is outside darn: contexts, libraries and other processes. ")
           : "",
      sleeping > 0 ? concat(format_bytes(sleeping), " is asleep and takes no memory. ") : "",
      "Cause: ", cause, ". ", advise(*this), overflow);
}

Status out_of_memory(DeviceParts& device, Call& call, const Pool* wanting, const Failure& failure) {
  const std::size_t requested = failure.requested;
  if (constexpr std::size_t kExbibyte = std::size_t{1} << 60; requested >= kExbibyte) {
    return {DARN_OUT_OF_MEMORY, concat("out of memory. Tried to allocate more than 1EB memory. The size of ",
                                       requested, " bytes is probably a negative or overflowed number.")};
  }
  ++device.events.counters().out_of_memory;
  Shortage shortage = take_stock(device, wanting);
  shortage.requested = requested;
  shortage.cause = failure.cause;
  shortage.is_plain = failure.is_plain;
  shortage.overflow = device.overflow.explain(requested, failure.obstacle, failure.refusal);
  const std::size_t free_bytes = shortage.free.value_or(0);
  device.events.emit(DARN_ACTION_OUT_OF_MEMORY, {Range::sized(free_bytes, requested), failure.stream},
                     call.context);
  shortage.processes = unlocked(call, [&] { return device.driver->processes(); });
  for (const darn_callbacks& callbacks : device.events.hooks().callbacks) {
    if (callbacks.on_out_of_memory == nullptr) continue;
    unlocked(call, [&] {
      callbacks.on_out_of_memory(callbacks.user, device.ordinal, requested, shortage.limit, free_bytes);
    });
  }
  return {DARN_OUT_OF_MEMORY, shortage.message()};
}

}  // namespace darn::core
