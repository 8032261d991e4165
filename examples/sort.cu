// Sorts with Thrust. The vector, the sort's temporary memory and the pinned result all come from darn.
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cstdio>
#include <darn/pmr.hpp>
#include <darn/thrust.hpp>
#include <vector>

int main() {
  constexpr int kCount = 1 << 24;
  const darn::Device gpu(0);
  thrust::device_vector<int, darn::ThrustAllocator<int>> keys(kCount);
  thrust::sequence(darn::thrust_policy(), keys.begin(), keys.end(), kCount, -1);
  thrust::sort(darn::thrust_policy(), keys.begin(), keys.end());

  darn::PinnedResource pinned;
  std::pmr::vector<int> result(kCount, &pinned);
  gpu.copy(result.data(), keys.data().get(), kCount * sizeof(int));

  const bool sorted = std::is_sorted(result.begin(), result.end()) && result.back() == kCount;
  std::printf("%s, with a peak of %ld MiB\n", sorted ? "sorted" : "NOT sorted",
              gpu.stats().live_bytes.all.peak >> 20);
  return sorted ? 0 : 1;
}
