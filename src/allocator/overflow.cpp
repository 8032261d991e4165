#include "allocator/overflow.hpp"

#include <algorithm>

#include "base/system.hpp"
#include "base/text.hpp"
#include "pools/mixed_block.hpp"

namespace darn::core {

Overflow::Overflow(DeviceLock& lock, PoolTable& pools, WarmPath& warm, const MemoryServices& card,
                   DriverDevice& driver, const Settings& settings)
    : lock_(lock),
      pools_(pools),
      warm_(warm),
      settings_(settings),
      card_bytes_(card.budget.total()),
      share_(settings.read_host_memory, settings.ranks),
      store_(driver, card.meter, {.on_host = true},
             [this](std::size_t bytes) { return share_.admit(bytes); }),
      budget_(driver, SIZE_MAX, "the overflow's allowance"),
      services_{card.arenas, card.timeline, budget_, card.meter} {}

void Overflow::set_limit(Amount amount) {
  const std::size_t wanted = amount.of(card_bytes_);
  const std::size_t allowed = wanted == 0 ? 0 : std::min(wanted, share_.most());
  const char* lack = wanted == 0 ? nullptr : store_.device().why_no_host_pages();
  const Call call(lock_);
  unavailable_.clear();
  budget_.set_limit(limit_ = allowed);
  if (lack != nullptr) {
    turn_off(lack);
  } else if (allowed < wanted) {
    tell_user(concat("GPU ", lock_.events.device(), " may overflow by ", format_bytes(allowed), ", not ",
                     format_bytes(wanted), ": that is this process's share of the host's memory",
                     settings_.ranks > 1 ? concat(", as one of ", settings_.ranks, " ranks") : ""));
  }
}

void Overflow::turn_off(const std::string& why) {
  budget_.set_limit(limit_ = 0);
  unavailable_ = why;
  tell_user(concat("GPU ", lock_.events.device(), " cannot overflow into host memory: ", why,
                   ". A request that does not fit will fail; remove the setting `overflow`, or use an NVIDIA "
                   "driver for CUDA 12.2 or later with a discrete GPU"));
}

Status Overflow::probe() {
  if (const char* lack = store_.device().why_no_host_pages()) return {DARN_UNAVAILABLE, lack};
  return store_.prepare();
}

std::size_t Overflow::margin() const { return std::min(128 * kMiB, round_down(card_bytes_ / 128, kGranule)); }

// Any failure only means that this request cannot overflow. The heap's addresses leave room for gaps, and for
// a higher limit later.
Result<Pool*> Overflow::pool_for(Call& call, std::size_t size) {
  // A request that cannot succeed would otherwise cost the pool its idle pages.
  if ((pool_ == nullptr ? 0 : pool_->heap()->live_bytes()) + size > limit_) return budget_.refusal();
  if (pool_ != nullptr) return pool_;
  call.pass_gate();
  const std::size_t extent = PageTable::addresses_for(2 * std::max(limit_, card_bytes_));
  const Result<Address> base = unlocked(call, [&]() -> Result<Address> {
    DARN_TRY(store_.prepare());
    return store_.device().reserve_addresses(extent);
  });
  if (!base.ok())
    return Status(DARN_OUT_OF_MEMORY, concat("the driver gives no host pages: ", base.message()));
  Pool& pool = pools_.find_or_add(kOverflowPool);
  auto heap = std::make_unique<HeapMemory>(services_, pool.id, pool.reserved,
                                           Strategy::create(DARN_STRATEGY_STITCH, settings_.bins), store_,
                                           Range::sized(*base, extent), settings_.view_limits, true);
  if (pool.has_memory()) {  // another thread was faster
    call.events().drop(std::move(heap));
  } else {
    pool.use_count = 1;
    pool.attach_memory(std::move(heap));
  }
  return pool_ = &pool;
}

// Later requests must find as much room on the host as mixed blocks have taken from them on the card.
Taken Overflow::use_rest_of_card(Call& call, Taken& on_host, std::size_t taken_already) {
  Pool& usual = pools_.default_pool();
  if (usual.heap() == nullptr) return {};
  Arena& arena = usual.arena_for(*usual.heap(), on_host.arena->stream);
  const KeepAlive keep(arena);
  const Usage now = usage();
  const std::size_t most = less(limit_, now.live + now.pending + now.stranded + taken_already);
  call.margin = margin();
  const Taken on_card = mix_with_card(call, *pool_->heap(), on_host, *usual.heap(), arena, most);
  call.margin = 0;
  return on_card;
}

Usage Overflow::usage() const {
  Usage usage;
  if (pool_ != nullptr) pool_->heap()->add_usage(usage);
  return usage;
}

bool Overflow::note_block() {
  if (!stay_ && !has_warned_) {
    stay_ = Stay{Clock::now()};
    if (follow_stay()) warm_.cool_all();
  }
  return !was_used_.exchange(true);
}

void Overflow::announce(std::size_t size) const {
  const std::string caller = settings_.names_callers ? Stack::caller() : "";
  tell_user(concat("GPU ", lock_.events.device(), " is full, so a block of ", format_bytes(size),
                   " overflows into host memory, which is much slower. ",
                   caller.empty() ? "" : concat("It was requested at ", caller, ". "),
                   "Later overflows are only counted"));
}

void Overflow::end_step() {
  const Call call(lock_);
  if (stay_) ++stay_->ended_steps;
  watch();
}

// A few scalars on the host, such as a step's loss, cost no time worth a warning.
bool Overflow::follow_stay() {
  const std::size_t live = pool_->heap()->live_bytes();
  const bool spans_steps = stay_->ended_steps >= 2;
  if (live >= kMiB && !spans_steps && Clock::now() - stay_->start < settings_.overflow_patience) return true;
  stay_.reset();
  if (live < kMiB) return false;
  has_warned_ = true;
  tell_user(
      concat("warning: GPU ", lock_.events.device(), " has kept blocks in host memory ",
             spans_steps ? "across steps" : "for over a minute", ", ", format_bytes(live),
             " of them now. A block never moves back, so it slows every step that uses it. Keep less on "
             "the GPU; `darn run --report` shows where those blocks come from"));
  return false;
}

// Suggests a size that would have served the request, if the machine could give that.
std::string Overflow::offer(std::size_t requested) const {
  const Usage now = usage();
  const std::size_t needed = round_up(now.live + now.pending + now.stranded + requested, kGranule);
  if (needed <= limit_ || store_.device().why_no_host_pages() != nullptr || needed > share_.most() ||
      !share_.admit(less(requested, now.whole)).ok())
    return {};
  return concat(" If such requests are rare, let ", is_on() ? "more of " : "",
                "them overflow into host memory: `darn run --overflow ", round_up(needed, kGiB) / kGiB,
                "GiB` would have served this one.");
}

std::string Overflow::explain(std::size_t requested, const char* obstacle, const std::string& refusal) {
  if (!unavailable_.empty()) return concat(" Overflow is not available: ", unavailable_, ".");
  const auto held = static_cast<std::size_t>(pages().all.current);
  std::string text;
  if (is_on() || held > 0) {
    text = concat(" Overflow holds ", format_bytes(held), " of host memory beside that, with ",
                  format_bytes(usage().live), " live, and may hold ", format_bytes(limit_), ".");
  }
  if (obstacle != nullptr) return is_on() ? concat(text, " ", obstacle, " cannot overflow.") : text;
  if (!refusal.empty()) text += concat(" It has refused this request: ", refusal, ".");
  return text + offer(requested);
}

}  // namespace darn::core
