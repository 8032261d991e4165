// Drives whichever allocator PyTorch has, through c10::Allocator, as a tensor does.

#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <barrier>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

// Event i allocates sizes[i] bytes into slots[i], or frees that slot if the size is 0.
struct Work {
  const std::int64_t* slots;
  const std::int64_t* sizes;
  std::size_t events;
  int passes;
  int pinned;
};

void play_passes(const Work& work, std::vector<c10::DataPtr>& blocks) {
  c10::Allocator* allocator =
      work.pinned != 0 ? at::getHostAllocator(c10::kCUDA) : c10::GetAllocator(c10::kCUDA);
  for (int pass = 0; pass < work.passes; ++pass) {
    for (std::size_t i = 0; i < work.events; ++i) {
      blocks[static_cast<std::size_t>(work.slots[i])] =
          work.sizes[i] == 0 ? c10::DataPtr() : allocator->allocate(static_cast<std::size_t>(work.sizes[i]));
    }
  }
}

}  // namespace

// Each thread but the caller has a stream of its own. Returns the wall time over all allocate-and-free pairs,
// in nanoseconds. `mark`, if given, is called just before and after the passes.
extern "C" [[gnu::visibility("default")]] double play(const std::int64_t* slots, const std::int64_t* sizes,
                                                      std::size_t events, int passes, int threads, int pinned,
                                                      void (*mark)()) {
  const Work work{slots, sizes, events, passes, pinned};
  static std::vector<c10::cuda::CUDAStream> streams;
  while (std::ssize(streams) < threads) streams.push_back(c10::cuda::getStreamFromPool());

  std::barrier together(threads);
  std::vector<std::jthread> others;
  for (std::size_t i = 1; i < static_cast<std::size_t>(threads); ++i) {
    others.emplace_back([&, i] {
      const c10::cuda::CUDAStreamGuard on_stream(streams[i]);
      std::vector<c10::DataPtr> blocks(events);
      together.arrive_and_wait();
      play_passes(work, blocks);
      together.arrive_and_wait();
    });
  }
  std::vector<c10::DataPtr> blocks(events);
  together.arrive_and_wait();
  if (mark != nullptr) mark();
  const Clock::time_point start = Clock::now();
  play_passes(work, blocks);
  together.arrive_and_wait();
  const std::chrono::duration<double, std::nano> elapsed = Clock::now() - start;
  if (mark != nullptr) mark();
  return elapsed.count() * 2 / static_cast<double>(events) / passes / threads;
}
