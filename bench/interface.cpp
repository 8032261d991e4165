// Drives whichever allocator PyTorch has, through c10::Allocator, as a tensor does.

#include <c10/core/Allocator.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

// Event i allocates sizes[i] bytes into slots[i], or frees that slot if the size is 0. Returns the
// nanoseconds for each allocate and free. `mark`, if given, is called just before and after the passes.
extern "C" [[gnu::visibility("default")]] double play(const std::int64_t* slots, const std::int64_t* sizes,
                                                      std::size_t events, int passes, void (*mark)()) {
  c10::Allocator* allocator = c10::GetAllocator(c10::kCUDA);
  std::vector<c10::DataPtr> blocks(events);
  if (mark != nullptr) mark();
  const auto start = std::chrono::steady_clock::now();
  for (int pass = 0; pass < passes; ++pass) {
    for (std::size_t i = 0; i < events; ++i) {
      blocks[static_cast<std::size_t>(slots[i])] =
          sizes[i] == 0 ? c10::DataPtr() : allocator->allocate(static_cast<std::size_t>(sizes[i]));
    }
  }
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  if (mark != nullptr) mark();
  return elapsed.count() * 2 / static_cast<double>(events) / passes;
}
