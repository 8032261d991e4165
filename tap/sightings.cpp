#include "sightings.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "driver/cuda/tap_link.hpp"
#include "real_driver.hpp"

namespace darn::tap {
namespace {

// A stream, or a capture that began on one. The tap has no C++ runtime, so these are in plain lists.
struct Sighting {
  CUstream stream = nullptr;
  CUdevice device = 0;
  CUcontext context = nullptr;  // of a stream
  bool is_watched = false;
  pthread_t thread{};  // of a capture on CU_STREAM_PER_THREAD
  Sighting* next = nullptr;
};

constexpr CUdevice kMostDevices = 64;

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
Sighting* streams = nullptr;
Sighting* captures = nullptr;
std::atomic<core::DriverListener*> the_listener{nullptr};
std::array<std::atomic<int>, kMostDevices> capture_counts;
std::array<std::atomic<std::uint64_t>, kMostDevices> peers;

struct Locked {
  Locked() { pthread_mutex_lock(&mutex); }
  ~Locked() { pthread_mutex_unlock(&mutex); }
};

std::size_t index_of(CUdevice device) { return static_cast<std::size_t>(device % kMostDevices); }
pthread_t thread_of(CUstream stream) { return stream == CU_STREAM_PER_THREAD ? pthread_self() : pthread_t{}; }

// The link that points to the stream's newest entry, or else the null at the list's end.
Sighting** find(Sighting** list, CUstream stream) {
  while (*list != nullptr && ((*list)->stream != stream || (*list)->thread != thread_of(stream)))
    list = &(*list)->next;
  return list;
}

void add(Sighting** list, Sighting sighting) {
  auto* entry = static_cast<Sighting*>(std::malloc(sizeof sighting));
  if (entry == nullptr) std::abort();
  sighting.thread = thread_of(sighting.stream);
  sighting.next = *list;
  *(*list = entry) = sighting;
}

void remove(Sighting** link) {
  Sighting* entry = *link;
  if (entry == nullptr) return;
  *link = entry->next;
  std::free(entry);
}

bool watch_stream(CUstream stream, CUcontext context) {
  const Locked locked;
  Sighting* known = *find(&streams, stream);
  if (known == nullptr || known->context != context || may_miss_calls()) return false;
  return known->is_watched = true;
}

bool sees_capture(CUdevice device) {
  if (device != core::kAnyDevice) return capture_counts[index_of(device)] > 0;
  return std::ranges::any_of(capture_counts, [](const std::atomic<int>& count) { return count > 0; });
}

// darn's state does not survive a fork, and another thread may have held the mutex.
[[gnu::constructor]] void handle_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    the_listener = nullptr;
    pthread_mutex_init(&mutex, nullptr);
  });
}

}  // namespace

core::DriverListener* listener() { return the_listener; }

// A stream that went with its context leaves its entry behind, and the driver reuses handles.
void note_stream(CUstream stream, CUcontext context, CUdevice device) {
  const Locked locked;
  remove(find(&streams, stream));
  add(&streams, {.stream = stream, .device = device, .context = context});
}

void forget_stream(CUstream stream) {
  forget_capture(stream);
  const Locked locked;
  remove(find(&streams, stream));
}

bool is_watched(CUstream stream, CUdevice* device) {
  const Locked locked;
  const Sighting* known = *find(&streams, stream);
  if (known != nullptr) *device = known->device;
  return known != nullptr && known->is_watched;
}

void note_capture(CUstream stream, CUdevice device) {
  const Locked locked;
  add(&captures, {.stream = stream, .device = device});
  ++capture_counts[index_of(device)];
}

void forget_capture(CUstream stream) {
  const Locked locked;
  Sighting** link = find(&captures, stream);
  if (*link != nullptr) --capture_counts[index_of((*link)->device)];
  remove(link);
}

void note_peer(CUdevice accessor, CUdevice owner) {
  if (accessor < kMostDevices && owner < kMostDevices) peers[index_of(owner)] |= std::uint64_t{1} << accessor;
}

}  // namespace darn::tap

// NOLINTNEXTLINE(readability-identifier-naming): this is kTapLinkName.
extern "C" [[gnu::visibility("default")]] constexpr darn::core::TapLink darn_tap_link_1{
    .real_driver = darn::tap::real_driver,
    .listen = [](darn::core::DriverListener* listener) { darn::tap::the_listener = listener; },
    .watch_stream = darn::tap::watch_stream,
    .sees_capture = darn::tap::sees_capture,
    .peers_of = [](CUdevice owner) { return darn::tap::peers[darn::tap::index_of(owner)].load(); }};
