// Takes the place of the runtime's cudaMalloc, as a preloaded tool does, and counts what it holds.

#include <cstdlib>

namespace {
int held = 0;
}

#define EXPORT extern "C" [[gnu::visibility("default")]] int

// NOLINTBEGIN(readability-identifier-naming)
EXPORT cudaMalloc(void** address, std::size_t size) {
  constexpr int kOutOfMemory = 2;
  if (size > std::size_t{64} << 20) return kOutOfMemory;
  *address = std::aligned_alloc(512, size);
  return ++held, 0;
}
EXPORT cudaFree(void* address) { return std::free(address), --held, 0; }
// NOLINTEND(readability-identifier-naming)

EXPORT hook_holds() { return held; }
