#include "check/checker.hpp"

#include <algorithm>
#include <utility>

#include "base/system.hpp"
#include "base/text.hpp"
#include "check/poison.hpp"

namespace darn::core {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLongestRedZone = 64 * kKiB;  // a bin may leave gigabytes
constexpr std::size_t kMostReports = 20;

// A small block counts for more than its size, which bounds the number that are held.
std::size_t weight(const Block& block) { return std::max(block.size, 256 * kKiB); }

}  // namespace

Status Checker::start_checking(const Arena& arena, Block& block, std::size_t requested, Stack stack) {
  DriverDevice& device = timeline_.device();
  DARN_LET(stream, timeline_.own_stream());
  const Range poisoned =
      Range::sized(block.address, round_up(requested, kAlignment) + kLongestRedZone).within(block.range());
  Status status = device.fill(poisoned, poison_word(++serial_, false), stream);
  status.keep_first(device.wait(stream));
  DARN_TRY(std::move(status));

  // This empty search loads the search kernel at the first block. Loading may wait for the device, and such a
  // wait later on could hide a race in the program.
  if (serial_ == 1) device.find_other_word({}, 0, stream).take_status().ignore();

  blocks_[&block] = {.arena = &arena,
                     .requested = Range::sized(block.address, requested),
                     .red_zone = {block.address + requested, poisoned.end},
                     .serial = serial_,
                     .allocated_at = std::move(stack)};
  return {};
}

// Notes a use on another stream, for look_for_race(). A use whose ticket has no event is dropped, because
// only an event on the using stream can prove that the use is unfinished.
void Checker::check_use(const Block& block, const Stream& user, Stack stack) {
  const auto found = blocks_.find(&block);
  if (found == blocks_.end() || found->second.arena->stream.key == user.key) return;
  const Ticket ticket = timeline_.ticket(user);
  if (ticket.event == Event::kNone) return;
  std::erase_if(found->second.uses, [&](const Use& earlier) {
    if (earlier.stream.key == user.key) timeline_.discard(earlier.ticket);
    return earlier.stream.key == user.key;
  });
  found->second.uses.push_back({user, ticket, std::move(stack)});
}

void Checker::check_free(const Block& block, Stack stack) {
  if (const auto found = blocks_.find(&block); found != blocks_.end())
    found->second.freed_at = std::move(stack);
}

bool Checker::hold(Block& block) {
  const auto found = blocks_.find(&block);
  if (found == blocks_.end()) return false;
  found->second.touched_in = timeline_.now();
  unpoisoned_[found->second.arena].push_back(&block);
  held_.push_back(&block);
  held_weight_ += weight(block);
  return true;
}

Status Checker::poison_freed(Call& call, const Arena& arena) {
  const auto found = unpoisoned_.find(&arena);
  if (found == unpoisoned_.end()) return {};
  DARN_LET(stream, arena.stream.handle == StreamHandle::kAny ? timeline_.own_stream() : arena.stream.handle);
  if (timeline_.capture_announced() || timeline_.device().is_capturing(stream)) return {};

  std::vector<Checked> suspects;
  Status status;
  for (std::vector<const Block*>& freed = found->second; !freed.empty(); freed.pop_back()) {
    Checked& block = blocks_.at(freed.back());
    status = timeline_.device().fill(block.poison(), poison_word(block.serial, true), stream);
    if (!status.ok()) break;
    block.poisoned = true;
    block.touched_in = timeline_.now();
    if (!block.uses.empty()) suspects.push_back(block);
    block.uses.clear();
  }
  if (status.ok()) unpoisoned_.erase(found);
  if (!suspects.empty()) look_for_race(call, arena.stream, std::move(suspects));
  return status;
}

// Reports each use that is still unfinished when the owning stream reaches the point where it could reuse the
// block. A correct use cannot be: a recorded use has finished before the checker holds the block, and a use
// that the owner waits for finishes before the owner gets there. A use's event comes just after the use, so a
// framework's own wait may cover the use but not the event. `kGrace` gives such an event time to finish.
void Checker::look_for_race(Call& call, const Stream& owner, std::vector<Checked> suspects) {
  constexpr Clock::duration kPatience = 1s;
  constexpr Clock::duration kGrace = 1ms;
  const auto all_finished = [&] {
    for (Checked& block : suspects)
      std::erase_if(block.uses, [&](const Use& use) { return timeline_.redeem(use.ticket); });
    return std::ranges::all_of(suspects, [](const Checked& block) { return block.uses.empty(); });
  };
  const Ticket reuse = all_finished() ? Ticket{} : timeline_.ticket(owner);
  bool reused = false;
  if (reuse.event != Event::kNone)
    poll_for(call, kPatience, [&] { return (reused = timeline_.redeem(reuse)) || all_finished(); });
  if (reused) {
    poll_for(call, kGrace, all_finished);
  } else {
    timeline_.discard(reuse);
  }
  for (const Checked& block : suspects) {
    for (const Use& use : block.uses) {
      const bool raced = reused && timeline_.is_surely_unfinished(use.ticket);
      timeline_.discard(use.ticket);
      if (!raced) continue;
      report(block, Fault::kUnrecordedUse,
             concat(name_of(use.stream.handle),
                    " still had work on the block when its own stream could reuse it"),
             use.stack);
    }
  }
}

std::size_t Checker::weight_behind_oldest() const {
  return held_.empty() ? 0 : held_weight_ - weight(*held_.front());
}

std::vector<Block*> Checker::take_finished(bool all) {
  std::vector<Block*> taken;
  while (!held_.empty() && (all || weight_behind_oldest() >= held_limit_)) {
    Block* block = held_.front();
    Checked& checked = blocks_.at(block);
    if (timeline_.finished(checked.touched_in) < checked.touched_in || !verify(checked).ok()) break;
    for (const Use& use : checked.uses) timeline_.discard(use.ticket);
    if (!checked.poisoned) std::erase(unpoisoned_.at(checked.arena), block);
    held_weight_ -= weight(*block);
    held_.pop_front();
    blocks_.erase(block);
    taken.push_back(block);
  }
  return taken;
}

Status Checker::verify(Checked& block) {
  if (block.reported) return {};
  DriverDevice& device = timeline_.device();
  DARN_LET(stream, timeline_.own_stream());
  DARN_LET(overrun, find_damage(device, stream, block.red_zone, poison_word(block.serial, false)));
  DARN_LET(written, find_damage(device, stream, block.poisoned ? block.poison() : Range{},
                                poison_word(block.serial, true)));
  block.reported = overrun != 0 || written != 0;
  if (overrun != 0) {
    report(block, Fault::kOverrun,
           concat("byte ", overrun - block.requested.begin, " was written, beyond the end of the block"));
  }
  if (written != 0) {
    report(block, Fault::kWriteAfterFree,
           concat("byte ", written - block.requested.begin,
                  " was written through a stale pointer, or by another stream without record_stream"));
  }
  return {};
}

// Skips blocks whose last use or poisoning no fence has passed, because their poison may not have been
// written yet.
Status Checker::verify_all() {
  const Epoch finished = timeline_.finished();
  for (auto& [block, checked] : blocks_) {
    if (checked.touched_in <= finished) DARN_TRY(verify(checked));
  }
  if (findings_ == 0) return {};
  tell_counts();
  return {DARN_CHECK_FAILED, concat("the check found ", findings_,
                                    findings_ == 1 ? " fault: " : " faults, first ", first_finding_)};
}

const char* Checker::name_of_fault(Fault fault) {
  if (fault == Fault::kOverrun) return "overrun";
  return fault == Fault::kWriteAfterFree ? "write after free" : "use without record_stream";
}

// An overrun has no second site, because where its block was freed has nothing to do with it.
void Checker::report(const Checked& block, Fault fault, const std::string& detail, const Stack& used_at) {
  const std::string finding = concat(name_of_fault(fault), ": ", detail);
  if (++findings_ == 1) first_finding_ = finding;
  Recurring found{fault, block.allocated_at.site(),
                  (fault == Fault::kWriteAfterFree ? block.freed_at : used_at).site()};
  for (Recurring& known : reported_) {
    if (known.fault != fault || known.allocated_at != found.allocated_at ||
        known.other_site != found.other_site)
      continue;
    ++known.count;
    return;
  }
  if (reported_.size() == kMostReports) return;
  reported_.push_back(std::move(found));

  std::string text = concat(finding, "\n  The block: ", block.requested.size(), " bytes at ",
                            format_address(block.requested.begin), ", on GPU ", block.arena->device, ", ",
                            name_of(block.arena->stream.handle));
  for (const auto& [title, stack] :
       {std::pair{"Allocated", &block.allocated_at}, {"Used", &used_at}, {"Freed", &block.freed_at}}) {
    const std::vector<std::string> lines = stack->lines();
    if (!lines.empty()) text += concat("\n  ", title, " at:");
    for (const std::string& line : lines) text += concat("\n    ", line);
  }
  tell_user(reported_.size() == kMostReports ? text + "\nFaults at further sites are only counted." : text);
}

// The number of the report tells apart faults whose stacks are native, and so have no one frame to name.
void Checker::tell_counts() {
  const auto at = [](const char* verb, const std::vector<std::string>& site) {
    return site.empty() || site.back().ends_with(']') ? "" : concat(", ", verb, " at ", site.back());
  };
  std::size_t number = 0;
  for (Recurring& known : reported_) {
    ++number;
    if (std::exchange(known.count_told, known.count) == known.count) continue;
    tell_user(concat("the fault of report ", number, " happened ", known.count,
                     " times: ", name_of_fault(known.fault), at("allocated", known.allocated_at),
                     at(known.fault == Fault::kWriteAfterFree ? "freed" : "used", known.other_site)));
  }
}

}  // namespace darn::core
