#pragma once

#include <compare>
#include <cstdint>
#include <memory>

#include "base/text.hpp"
#include "driver/driver.hpp"

namespace darn::core {

// Identifies a stream permanently. A handle cannot do that: the driver reuses handles, and one handle stands
// for the default streams of all threads.
//
// The key is usually {the driver's id, 0}. A capturing stream cannot be asked for its id, so its key is
// {handle, the capture's id}. A stream that is vouched for during a capture keeps its key afterwards, so it
// gets a made-up capture id instead. Those count down from UINT64_MAX, to stay clear of real ones.
struct StreamKey {
  static constexpr std::uint64_t kEveryCapture = 1;  // in a private pool, whose graphs share their memory

  std::uint64_t id = 0;
  std::uint64_t capture = 0;

  friend auto operator<=>(const StreamKey&, const StreamKey&) = default;
};

// Expires when a graph can no longer be replayed.
using GraphLease = std::weak_ptr<const void>;

// The warm name of a stream that was vouched for with DARN_VOUCH_ALIVE_MAY_CAPTURE. It differs from the
// handle, so a lookup by handle misses. The request then reaches DeviceAllocator::warm_key(), which asks the
// driver whether the stream is capturing before it uses this name.
constexpr StreamHandle name_after_asking(StreamHandle handle) {
  return StreamHandle{static_cast<std::uintptr_t>(handle) | std::uintptr_t{1} << 61};
}

struct Stream {
  StreamKey key;
  StreamHandle handle = StreamHandle::kDefault;  // for the driver only while the stream is vouched for
  bool vouched = false;
  bool may_capture = false;  // vouched for with DARN_VOUCH_ALIVE_MAY_CAPTURE, or watched
  bool watched = false;      // vouched for by darn itself; see Note [Watched streams]
  bool captured = false;     // found capturing; such a stream never counts as vouched

  // The name under which the warm path finds this stream's arena. An unvouched stream is named by the
  // driver's id, because its handle may later be reused for another stream. kAny has a name apart from its
  // handle too, so that its requests reach DeviceAllocator::allocate(), which looks at the thread's context.
  StreamHandle warm_name() const {
    if (handle == StreamHandle::kAny) return StreamHandle{std::uint64_t{3} << 61};
    if (!vouched) return StreamHandle{key.id | std::uint64_t{1} << 62};
    return is_always_asked() ? name_after_asking(handle) : handle;
  }
  bool is_always_asked() const { return may_capture && !watched; }  // whether it is capturing
  bool can_be_warm() const { return !captured; }
};

// Stands for all streams of a device, so only a fence or a device-wide wait gets past its work.
inline constexpr Stream kAnyStream{.key = {~std::uint64_t{0}, 0}, .handle = StreamHandle::kAny};

inline std::string name_of(StreamHandle stream) {
  return "stream " + format_address(static_cast<Address>(stream));
}

}  // namespace darn::core
