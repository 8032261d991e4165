// Plays a program of requests on any allocator. A Peer has:
//
//   Block allocate(size, stream)    Block is empty when value-initialized
//   void free(Block&, size, stream)
//   void record(Block&, stream)
//   void synchronize()
//
// Streams are numbers below kStreams. players.py is the other side of this interface.
#pragma once

#include <atomic>
#include <barrier>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <span>
#include <thread>
#include <utility>
#include <vector>

namespace bench {

inline constexpr int kStreams = 8;
using Clock = std::chrono::steady_clock;

struct Event {
  enum Action : std::int64_t { kAllocate, kFree, kRecord, kSynchronize };

  Action action;
  std::size_t slot;
  std::size_t size;
  std::size_t stream;
};

struct Run {
  const Event* events;
  std::size_t setup;  // that many events come once, untimed; the rest leave as much live as they find
  std::size_t count;
  std::size_t slots;
  std::size_t passes;
  std::size_t threads;
  std::size_t own_streams;  // nonzero: thread N adds N to each event's stream
  std::size_t abandon;      // nonzero: what is live at the end stays so
  double most_seconds;      // for the setup, and again for the passes
  void (*mark)();           // if given, called just before and after the passes
};

inline double nanoseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

template <typename Peer>
class Player {
 public:
  Player(Peer& peer, const Run& run, std::size_t thread)
      : peer_(peer), run_(run), first_stream_(run.own_streams != 0 ? thread : 0), slots_(run.slots) {}

  // Returns how many events it played before the time was up.
  std::size_t play(std::size_t begin, std::size_t end, std::size_t passes) {
    const Clock::time_point start = Clock::now();
    std::size_t played = 0;
    for (std::size_t pass = 0; pass < passes; ++pass) {
      for (const Event& event : std::span(run_.events + begin, end - begin)) {
        if (++played % 1024 == 0 && nanoseconds_since(start) > run_.most_seconds * 1e9) return played - 1;
        apply(event);
      }
    }
    return played;
  }

  void clean_up() {
    for (Slot& slot : slots_) {
      if (slot.size != 0) free(slot);
    }
  }

 private:
  struct Slot {
    typename Peer::Block block{};
    std::size_t size = 0;
    std::size_t stream = 0;
  };

  void apply(const Event& event) {
    Slot& slot = slots_[event.slot];
    if (event.action == Event::kAllocate) {
      slot = {peer_.allocate(event.size, first_stream_ + event.stream), event.size,
              first_stream_ + event.stream};
    } else if (event.action == Event::kFree) {
      free(slot);
    } else if (event.action == Event::kRecord) {
      peer_.record(slot.block, event.stream);
    } else {
      peer_.synchronize();
    }
  }

  void free(Slot& slot) { peer_.free(slot.block, std::exchange(slot.size, 0), slot.stream); }

  Peer& peer_;
  const Run& run_;
  const std::size_t first_stream_;
  std::vector<Slot> slots_;
};

// The wall time over all timed events of all threads, in nanoseconds; NaN if the setup took too long.
template <typename Peer>
double play(Peer& peer, const Run& run) {
  std::atomic<std::size_t> events{0};
  std::atomic<bool> set_up{true};
  std::barrier together(static_cast<std::ptrdiff_t>(run.threads));
  double elapsed = 0;
  const auto work = [&](std::size_t thread) {
    Player<Peer> player(peer, run, thread);
    if (player.play(0, run.setup, 1) < run.setup) set_up = false;
    together.arrive_and_wait();
    if (thread == 0 && run.mark != nullptr) run.mark();
    const Clock::time_point start = Clock::now();
    together.arrive_and_wait();
    if (set_up) events += player.play(run.setup, run.count, run.passes);
    together.arrive_and_wait();
    if (thread == 0) elapsed = nanoseconds_since(start);
    if (thread == 0 && run.mark != nullptr) run.mark();
    if (run.abandon == 0) player.clean_up();
  };
  std::vector<std::jthread> others;
  for (std::size_t thread = 1; thread < run.threads; ++thread) others.emplace_back(work, thread);
  work(0);
  return set_up ? elapsed / static_cast<double>(events) : NAN;
}

// One thread allocates batches while another frees the batch before, as autograd does. Returns the wall time
// over all blocks.
template <typename Peer>
double hand_off(Peer& peer, std::size_t rounds) {
  constexpr std::size_t kBatch = 2048;
  constexpr std::size_t kSize = 4096;
  std::vector<typename Peer::Block> blocks(2 * kBatch);
  const auto batch = [&](std::size_t round) { return std::span(blocks).subspan(round % 2 * kBatch, kBatch); };
  std::barrier together(2);
  const Clock::time_point start = Clock::now();
  std::jthread freer([&] {
    for (std::size_t round = 0; round < rounds; ++round) {
      together.arrive_and_wait();
      for (auto& block : batch(round)) peer.free(block, kSize, 0);
    }
  });
  for (std::size_t round = 0; round < rounds; ++round) {
    for (auto& block : batch(round)) block = peer.allocate(kSize, 0);
    together.arrive_and_wait();
  }
  freer.join();
  return nanoseconds_since(start) / static_cast<double>(rounds * kBatch);
}

}  // namespace bench

#define BENCH_EXPORT extern "C" [[gnu::visibility("default")]]
