#include "streams/timeline.hpp"

#include <algorithm>
#include <utility>

#include "observe/profiler_range.hpp"

namespace darn::core {

Timeline::Timeline(DriverDevice& device, bool use_fences)
    : device_(device), use_fences_(use_fences && device.has_fence()) {
  group_->members.push_back(this);
  vouched_[StreamHandle::kDefault] = {};
}

Timeline::~Timeline() {
  for (const Event event : all_events_) device_.destroy_event(event).ignore();
  if (own_stream_) device_.destroy_stream(*own_stream_).ignore();
}

Result<StreamHandle> Timeline::own_stream() {
  const Guard lock(mutex_);
  if (own_stream_) return *own_stream_;
  DARN_LET(stream, device_.create_stream());
  return own_stream_.emplace(stream);
}

void Timeline::share_captures_with(Timeline& other) {
  group_ = other.group_;
  const Guard group(group_->mutex);
  group_->members.push_back(this);
}

Result<Stream> Timeline::identify(StreamHandle handle) {
  if (handle == StreamHandle::kAny) return kAnyStream;
  if (handle == StreamHandle::kDefault) return Stream{.vouched = true};
  if ((ever_vouched_.load(std::memory_order_relaxed) & bit_of(handle)) == 0) return inspect_and_watch(handle);
  Lock lock(mutex_);
  if (const auto known = vouched_.find(handle); known != vouched_.end()) {
    return Stream{.key = known->second.key,
                  .handle = handle,
                  .vouched = true,
                  .may_capture = known->second.may_capture,
                  .watched = known->second.watched};
  }
  lock.unlock();
  return inspect_and_watch(handle);
}

// See Note [Watched streams].
Result<Stream> Timeline::inspect_and_watch(StreamHandle handle) {
  DARN_LET(stream, inspect(handle));
  if (stream.vouched || stream.captured || !device_.watch_stream(handle)) return stream;
  const Guard lock(mutex_);
  ever_vouched_.fetch_or(bit_of(handle), std::memory_order_relaxed);
  vouched_.try_emplace(handle, Vouched{.key = stream.key, .may_capture = true, .watched = true});
  stream.vouched = stream.may_capture = stream.watched = true;
  return stream;
}

Result<Stream> Timeline::ask_about_capture(const Stream& stream) {
  if (!stream.may_capture) return stream;
  DARN_LET(found, inspect(stream.handle));
  found.may_capture = true;
  return found.captured ? found : stream;
}

Result<Stream> Timeline::inspect(StreamHandle handle) {
  DARN_LET(info, device_.inspect(handle));
  if (info.capture == 0) {
    if (info.id == 0) return Stream{.key = {}, .handle = StreamHandle::kDefault, .vouched = true};
    return Stream{.key = {info.id, 0}, .handle = handle};
  }
  const Guard lock(mutex_);
  DARN_TRY(witnesses_.follow(handle, info.capture));
  return Stream{
      .key = {static_cast<std::uint64_t>(handle), info.capture}, .handle = handle, .captured = true};
}

Result<bool> Timeline::vouch(StreamHandle handle, darn_vouch promise) {
  if (handle == StreamHandle::kAny) return Status(DARN_INVALID_ARGUMENT, "cannot vouch for DARN_ANY_STREAM");
  const Guard lock(mutex_);
  if (!vouched_.contains(handle)) {
    ever_vouched_.fetch_or(bit_of(handle), std::memory_order_relaxed);
    DARN_LET(info, device_.inspect(handle));
    if (info.per_thread) {
      return Status(DARN_INVALID_ARGUMENT,
                    "cannot vouch for the per-thread default stream: it differs on each thread");
    }
    if (info.capture != 0) {
      vouched_[handle].key = {static_cast<std::uint64_t>(handle), made_up_capture_--};
    } else if (info.id != 0) {
      vouched_[handle].key = {info.id, 0};
    } else {
      default_alias_ = std::exchange(handle, StreamHandle::kDefault);
    }
  }
  vouched_[handle].uses_recorded = promise == DARN_VOUCH_USES_RECORDED;
  const bool may_capture = promise == DARN_VOUCH_ALIVE_MAY_CAPTURE && handle != StreamHandle::kDefault;
  const bool was_watched = std::exchange(vouched_[handle].watched, false);
  return (std::exchange(vouched_[handle].may_capture, may_capture) && !was_watched) != may_capture;
}

bool Timeline::retire(StreamHandle handle) {
  const Guard lock(mutex_);
  const auto known = vouched_.find(handle == default_alias_ ? StreamHandle::kDefault : handle);
  if (known == vouched_.end()) return false;
  if (known->second.epoch_event.event != Event::kNone)
    spare_events_.push_back(known->second.epoch_event.event);
  const bool was_watched = known->second.watched;
  vouched_.erase(known);
  vouched_.try_emplace(StreamHandle::kDefault);
  return !was_watched;
}

Timeline::Vouched* Timeline::find_vouched(const Stream& stream) {
  const auto known = vouched_.find(stream.handle);
  return known != vouched_.end() && known->second.key == stream.key ? &known->second : nullptr;
}

void Timeline::await_waits() {
  const Guard group(group_->mutex);
  const Guard lock(mutex_);
}

void Timeline::begin_capture() {
  const Guard group(group_->mutex);
  const Guard lock(mutex_);
  ++captures_;
}

Status Timeline::end_capture() {
  const Guard lock(mutex_);
  if (captures_ == 0) return {DARN_INVALID_STATE, "no capture has been announced on this device"};
  --captures_;
  return {};
}

bool Timeline::may_be_capturing() {
  const Guard lock(mutex_);
  return capture_suspected();
}

bool Timeline::follows_capture() {
  const Guard lock(mutex_);
  return witnesses_.any_capture_goes_on();
}

GraphLease Timeline::graph_of(const Stream& captured) {
  const Guard lock(mutex_);
  return witnesses_.graph_of(captured.key.capture);
}

bool Timeline::capture_announced() const { return captures_.load(std::memory_order_relaxed) > 0; }

std::optional<bool> Timeline::is_capturing(StreamHandle handle) {
  const Guard lock(mutex_);
  const auto known = vouched_.find(handle);
  if (known == vouched_.end() || known->second.watched) return std::nullopt;
  return device_.is_capturing(handle);
}

Result<CaptureFrontier> Timeline::capture_frontier(const Stream& stream) {
  const Guard lock(mutex_);
  if (find_vouched(stream) == nullptr) return Status(DARN_UNAVAILABLE, "the stream may be gone");
  return device_.capture_frontier(stream.handle);
}

bool Timeline::any_stream_may_start_capturing() const { return captures_ > 0 || device_.sees_capture(); }

// See Note [Captures].
bool Timeline::capture_suspected() {
  return any_stream_may_start_capturing() || witnesses_.any_capture_goes_on() ||
         std::ranges::any_of(vouched_, [&](const auto& known) {
           return !known.second.watched && device_.is_capturing(known.first);
         });
}

bool Timeline::may_query(const Stream& recorder) {
  return !device_.quirks().queries_touch_streams ||
         (captures_ == 0 && find_vouched(recorder) != nullptr && !device_.is_capturing(recorder.handle));
}

Event Timeline::take_event() {
  if (spare_events_.empty()) {
    const Result<Event> event = device_.create_event();
    return event.ok() ? all_events_.emplace_back(*event) : Event::kNone;
  }
  const Event event = spare_events_.back();
  spare_events_.pop_back();
  return event;
}

// An event that cannot be recorded or queried counts as unfinished. That is always safe, and the device-wide
// wait of recovery reports a lasting fault.
void Timeline::poll(EpochEvent& epoch_event) {
  if (!epoch_event.in_flight()) return;
  if (const Result<bool> done = device_.finished(epoch_event.event); done.ok() && *done)
    epoch_event.finished = epoch_event.recorded;
}

// The epoch is advanced before the event is recorded. Any free that read the old epoch therefore came before
// the event, and so did the work that was queued before that free.
template <typename Record>
void Timeline::end_epoch(EpochEvent& epoch_event, Record record) {
  if (epoch_event.event == Event::kNone) epoch_event.event = take_event();
  if (epoch_event.event == Event::kNone) return;
  const Epoch closed = now_.fetch_add(1, std::memory_order_acq_rel);
  if (record(epoch_event.event).ok()) epoch_event.recorded = closed;
  poll(epoch_event);
}

Epoch Timeline::advance_fence(Epoch wanted) {
  poll(fence_);
  if (fence_.finished < wanted && !fence_.in_flight() && use_fences_ && !capture_suspected()) {
    end_epoch(fence_, [&](Event event) { return device_.record_fence(event); });
  }
  return fence_.finished;
}

Epoch Timeline::finished(Epoch wanted) {
  const Guard lock(mutex_);
  return advance_fence(wanted);
}

Epoch Timeline::finished(const Stream& owner, Epoch wanted) {
  const Guard lock(mutex_);
  Vouched* vouched = find_vouched(owner);
  if (vouched == nullptr || !vouched->uses_recorded) return advance_fence(wanted);

  EpochEvent& epoch_event = vouched->epoch_event;
  if (epoch_event.in_flight() && may_query(owner)) poll(epoch_event);
  const Epoch by_fence = advance_fence(kClean);
  if (std::max(epoch_event.finished, by_fence) < wanted && !epoch_event.in_flight() &&
      !any_stream_may_start_capturing() && !device_.is_capturing(owner.handle)) {
    end_epoch(epoch_event, [&](Event event) { return device_.record_event(event, owner.handle); });
  }
  return std::max(epoch_event.finished, by_fence);
}

bool Timeline::can_advance(const Stream& owner) {
  const Guard lock(mutex_);
  const Vouched* vouched = find_vouched(owner);
  if (vouched != nullptr && vouched->uses_recorded) return vouched->epoch_event.in_flight();
  return fence_.in_flight();
}

bool Timeline::is_idle() {
  Lock lock(mutex_);
  const Epoch wanted = now();
  poll_for(lock, kIdleFenceTime,
           [&]() DARN_REQUIRES(mutex_) { return advance_fence(wanted) >= wanted || !fence_.in_flight(); });
  return fence_.finished >= wanted;
}

Result<bool> Timeline::synchronize() {
  const Guard group(group_->mutex);
  if (!group_->may_wait()) return false;
  const Epoch closed = now_.fetch_add(1, std::memory_order_acq_rel);
  const ProfilerRange profiled("wait for the device");
  DARN_TRY(device_.synchronize());
  const Guard lock(mutex_);
  fence_.finished = std::max(fence_.finished, closed);
  return true;
}

Result<bool> Timeline::free_segment(Range segment) {
  const Guard group(group_->mutex);
  if (!group_->may_wait()) return false;
  DARN_TRY(device_.free_segment(segment));
  return true;
}

// The ticket gets an event only if it is safe to record one on the stream; otherwise it waits for the next
// fence. It is not safe on an unvouched stream, which may have been destroyed, nor on a capturing stream.
// After a capture has been announced or seen, any stream may start capturing at any moment.
Ticket Timeline::ticket(const Stream& stream) {
  const Guard lock(mutex_);
  Ticket ticket{.timeline = this, .epoch = now(), .stream = stream};
  if (any_stream_may_start_capturing() || find_vouched(stream) == nullptr ||
      device_.is_capturing(stream.handle))
    return ticket;
  const Event event = take_event();
  if (event == Event::kNone) return ticket;
  if (device_.record_event(event, stream.handle).ok()) {
    ticket.event = event;
  } else {
    spare_events_.push_back(event);
  }
  return ticket;
}

bool Timeline::redeem(const Ticket& ticket) {
  const Guard lock(mutex_);
  if (ticket.event == Event::kNone) return advance_fence(ticket.epoch) >= ticket.epoch;
  if (fence_.finished < ticket.epoch) {
    if (!may_query(ticket.stream)) return false;
    if (const Result<bool> done = device_.finished(ticket.event); !done.ok() || !*done) return false;
  }
  spare_events_.push_back(ticket.event);
  return true;
}

bool Timeline::is_surely_unfinished(const Ticket& ticket) {
  const Guard lock(mutex_);
  if (!may_query(ticket.stream)) return false;
  const Result<bool> done = device_.finished(ticket.event);
  return done.ok() && !*done;
}

bool Timeline::is_stuck(const Ticket& ticket) {
  const Guard lock(mutex_);
  return !use_fences_ && (ticket.event == Event::kNone || !may_query(ticket.stream));
}

void Timeline::discard(const Ticket& ticket) {
  const Guard lock(mutex_);
  if (ticket.event != Event::kNone) spare_events_.push_back(ticket.event);
}

}  // namespace darn::core
