// Two custom allocators for torch.cuda.MemPool, which count their calls and refuse each other's segments.

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <set>

#define EXPORT extern "C" [[gnu::visibility("default")]]

namespace {

struct Source {
  void* allocate(std::size_t size) {
    void* segment = nullptr;
    if (cudaMalloc(&segment, size) != cudaSuccess) return nullptr;
    held.insert(segment);
    ++counts[0];
    return segment;
  }

  void release(void* segment) {
    ++counts[held.erase(segment) == 1 ? 1 : 2];
    cudaFree(segment);
  }

  std::set<void*> held;
  std::array<int, 3> counts{};  // allocated, released, released wrongly
};

std::array<Source, 2> sources;

}  // namespace

EXPORT void* allocate_0(std::size_t size, int /*device*/, void* /*stream*/) {
  return sources[0].allocate(size);
}
EXPORT void* allocate_1(std::size_t size, int /*device*/, void* /*stream*/) {
  return sources[1].allocate(size);
}
EXPORT void release_0(void* segment, std::size_t /*size*/, int /*device*/, void* /*stream*/) {
  sources[0].release(segment);
}
EXPORT void release_1(void* segment, std::size_t /*size*/, int /*device*/, void* /*stream*/) {
  sources[1].release(segment);
}
EXPORT int count(unsigned source, unsigned which) { return sources.at(source).counts.at(which); }
