#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/lock.hpp"
#include "base/result.hpp"
#include "driver/driver.hpp"
#include "streams/stream.hpp"
#include "streams/witnesses.hpp"

namespace darn::core {

class Timeline;

// An idle device finishes a fence in a few microseconds. Waiting this long is always allowed.
inline constexpr Clock::duration kIdleFenceTime = std::chrono::microseconds(20);

// A point in one stream's work: an event on that stream, or else the next fence.
struct Ticket {
  Timeline* timeline = nullptr;
  Event event = Event::kNone;
  Epoch epoch = kClean;
  Stream stream;
};

// Note [Hand-over needs a fence]
//
// A program may use a block on a second stream, free it without recording that use, and make the first stream
// wait for the second only just before its next allocation. That works under an allocator with per-stream
// pools, because no other stream gets the block, so it must work under darn too. Memory therefore changes
// streams only after a fence has finished: an event that covers all work on the device. A free only notes the
// current epoch, and recording a fence closes that epoch. An event on the owning stream alone is enough only
// if the caller has promised DARN_VOUCH_USES_RECORDED.

// Note [Captures]
//
// A fence or a device-wide wait destroys every capture in progress on the device. So darn takes neither while
// it knows of a capture, and an announcement waits for a wait that is under way. darn knows of a capture that
// was announced, that the tap has seen, that runs on a blocking or vouched stream, or that a witness follows.
// docs/guarantees.md says what that leaves open.

// Note [Watched streams]
//
// If the tap will report a stream's end, darn vouches for that stream itself, and retires it at that report.
// Other code may capture on it, but the tap reports that too. So its requests need not ask the driver: its
// arenas are cooled before a capture begins on any device, and stay cold until none is left.

// What is known of the progress of one device's work, and of its streams. Thread-safe; it takes no other
// lock, so any device's allocator may call it.
class Timeline {
 public:
  Timeline(DriverDevice& device, bool use_fences);
  ~Timeline();
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  DriverDevice& device() { return device_; }
  bool takes_fences() const { return use_fences_; }
  Epoch now() const { return now_.load(std::memory_order_acquire); }

  // For darn's own work. No program's stream waits for it, nor it for them.
  Result<StreamHandle> own_stream();

  // Puts this timeline in the CaptureGroup of `other`, so that a capture on any device of the group forbids
  // device-wide waits on all of them. Call it before any other thread uses this timeline.
  void share_captures_with(Timeline& other);

  // `handle` must be alive.
  Result<Stream> identify(StreamHandle handle);  // it does not ask whether a vouched stream is capturing
  Result<Stream> ask_about_capture(const Stream& stream);  // this does, if the stream may capture
  Result<bool> vouch(StreamHandle handle,
                     darn_vouch promise);  // whether Stream::is_always_asked() has changed
  bool retire(StreamHandle handle);        // whether the program had vouched for it

  void await_waits();  // for the device, and fences, that other threads have already decided on
  void begin_capture();
  Status end_capture();
  bool capture_announced() const;
  bool may_be_capturing();
  bool follows_capture();                       // whether one goes on that a stream was found in
  GraphLease graph_of(const Stream& captured);  // its capture must still go on

  // These know only of vouched streams, and the first only of those that the program has vouched for.
  std::optional<bool> is_capturing(StreamHandle handle);
  Result<CaptureFrontier> capture_frontier(const Stream& stream);

  // The latest epoch whose freed memory any stream may take. With `owner`, the answer is for the memory that
  // this stream has freed, and can be later if it has promised DARN_VOUCH_USES_RECORDED. If the answer is
  // before `wanted`, these also record a fence or an event where that is allowed, so that a later call can
  // get further. They never wait.
  Epoch finished(Epoch wanted = kClean);
  Epoch finished(const Stream& owner, Epoch wanted = kClean);

  // Whether waiting for finished() to advance can help.
  bool can_advance(const Stream& owner);

  // Whether a fence taken now finishes at once. False where none may be taken.
  bool is_idle();

  // Waits for the whole device; false if a capture forbids it. It may take long.
  Result<bool> synchronize();

  // Frees a segment. The driver may wait for the whole device to do that, so this also returns false if a
  // capture forbids it.
  Result<bool> free_segment(Range segment);

  Ticket ticket(const Stream& stream);

  // These take a ticket that has not been redeemed.
  bool redeem(const Ticket& ticket);
  void discard(const Ticket& ticket);
  bool is_surely_unfinished(const Ticket& ticket);  // it must have an event; false if the driver cannot say
  bool is_stuck(const Ticket& ticket);              // there are no fences, and no event that may be queried

 private:
  // One event at a time, and the epochs that it closed.
  struct EpochEvent {
    Event event = Event::kNone;
    Epoch recorded = kClean;
    Epoch finished = kClean;

    bool in_flight() const { return recorded > finished; }
  };

  struct Vouched {
    StreamKey key;
    bool uses_recorded = false;
    bool may_capture = false;
    bool watched = false;
    EpochEvent epoch_event;
  };

  // The devices whose captures a wait on this one would destroy.
  struct CaptureGroup {
    Mutex mutex{Rank::kCaptureGroup};  // held through a device-wide wait
    std::vector<Timeline*> members DARN_GUARDED_BY(mutex);

    bool may_wait() const DARN_REQUIRES(mutex) {
      return std::ranges::none_of(members, &Timeline::may_be_capturing);
    }
  };

  static std::uint64_t bit_of(StreamHandle handle) {
    return std::uint64_t{1} << hash_bits(static_cast<std::uint64_t>(handle), 6);
  }

  Result<Stream> inspect(StreamHandle handle);
  Result<Stream> inspect_and_watch(StreamHandle handle);
  bool any_stream_may_start_capturing() const;
  Vouched* find_vouched(const Stream& stream) DARN_REQUIRES(mutex_);
  bool capture_suspected() DARN_REQUIRES(mutex_);
  bool may_query(const Stream& recorder) DARN_REQUIRES(mutex_);
  Epoch advance_fence(Epoch wanted) DARN_REQUIRES(mutex_);
  void poll(EpochEvent& epoch_event);
  template <typename Record>
  void end_epoch(EpochEvent& epoch_event, Record record) DARN_REQUIRES(mutex_);
  Event take_event() DARN_REQUIRES(mutex_);

  DriverDevice& device_;
  const bool use_fences_;
  alignas(64) std::atomic<Epoch> now_{kClean + 1};

  // Has the bit_of() each handle that was ever vouched for, so that identify() needs no lock for most others.
  std::atomic<std::uint64_t> ever_vouched_{0};

  std::shared_ptr<CaptureGroup> group_ = std::make_shared<CaptureGroup>();
  alignas(64) Mutex mutex_{Rank::kTimeline};
  EpochEvent fence_ DARN_GUARDED_BY(mutex_);
  std::atomic<int> captures_{0};
  StreamHandle default_alias_ DARN_GUARDED_BY(mutex_) =
      StreamHandle::kDefault;  // another handle for the default stream
  std::uint64_t made_up_capture_ DARN_GUARDED_BY(mutex_) = ~std::uint64_t{0};  // see StreamKey
  std::unordered_map<StreamHandle, Vouched> vouched_ DARN_GUARDED_BY(mutex_);
  Witnesses witnesses_ DARN_GUARDED_BY(mutex_){device_};
  std::vector<Event> spare_events_ DARN_GUARDED_BY(mutex_);
  std::vector<Event> all_events_ DARN_GUARDED_BY(mutex_);
  std::optional<StreamHandle> own_stream_ DARN_GUARDED_BY(mutex_);
};

}  // namespace darn::core
