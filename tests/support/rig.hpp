#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <stdexcept>

#include "allocator/allocator.hpp"
#include "base/text.hpp"
#include "support/fake_gpu.hpp"

namespace darn::testing {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

inline constexpr StreamHandle kMain = StreamHandle::kDefault;

template <typename T>
T must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.message());
  return std::move(*result);
}

inline void must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

// Fake work never finishes by itself, so waiting for it only slows a test. The host is fake too.
inline Settings impatient(Settings settings = {}) {
  settings.hand_over_allowance = {};
  settings.pending_patience = {};
  settings.neighbour_patience = {};
  settings.read_host_memory = [] { return HostMemory{.total = 64 * kGiB, .lockable = 32 * kGiB}; };
  settings.ranks = 1;
  return settings;
}

inline Settings with(const char* settings) { return impatient(must(parse_settings(settings, {}))); }

// An allocator on two fake GPUs. It fails the test if either has complained, or if anything leaks.
class Rig {
 public:
  explicit Rig(const Settings& settings = impatient(), const FakeGpu::Options& options = {});
  ~Rig();
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  Allocator* operator->() { return allocator_.get(); }
  Allocator& operator*() { return *allocator_; }
  DeviceAllocator& device(int ordinal = 0) { return *must(allocator_->device(ordinal)); }

  StreamHandle vouched_stream(darn_vouch promise = DARN_VOUCH_ALIVE);

  // On device 0. The GPU checks that `stream` may use the block.
  Range allocate(std::size_t size, StreamHandle stream = kMain);

  // Also queues work on it.
  Range allocate_busy(std::size_t size, StreamHandle stream = kMain);

  void free(Range block) { must(allocator_->free(block.begin)); }

  // Queues work on another stream, and records that.
  void use_on(StreamHandle stream, Range block);

  // Leaves `count` holes of `size` bytes between small survivors.
  void make_holes(int count, std::size_t size);

  darn_stats stats() { return read_stats(device()); }
  std::size_t reserved() { return static_cast<std::size_t>(stats().reserved_bytes.all.current); }

  FakeGpu gpu;
  FakeGpu second_gpu;

 private:
  std::unique_ptr<Allocator> allocator_;
};

}  // namespace darn::testing
