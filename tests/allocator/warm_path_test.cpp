#include <atomic>
#include <cstdlib>
#include <new>
#include <random>

#include "support/rig.hpp"

namespace {
std::atomic<std::size_t> host_allocations{0};
}

// The core takes host memory through these alone, apart from one table at start-up.
void* operator new(std::size_t size) {
  host_allocations.fetch_add(1, std::memory_order_relaxed);
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  host_allocations.fetch_add(1, std::memory_order_relaxed);
  return std::malloc(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace darn::testing {
namespace {

TEST(WarmPath, CallsNeitherTheDriverNorMalloc) {
  Rig rig;
  const StreamHandle stream = rig.vouched_stream();
  std::array<Address, 100> live{};
  const auto pass = [&] {
    std::mt19937_64 random(1);
    for (int i = 0; i < 5000; ++i) {
      Address& block = live[random() % live.size()];
      must(rig->free(block));
      block = must(rig->allocate(0, 1 + random() % (kKiB << (random() % 17)), stream));
    }
    for (Address& block : live) must(rig->free(std::exchange(block, 0)));
  };

  const std::size_t cold = host_allocations;
  pass();
  ASSERT_GT(host_allocations, cold);
  pass();  // the heap now has a top at its fullest moment too, which can take one more node
  const std::int64_t stitches = rig.stats().stitches;
  ASSERT_GT(stitches, 0);

  const std::size_t calls = rig.gpu.calls();
  const std::size_t warm = host_allocations;
  rig.device().reset_peaks();
  pass();
  EXPECT_EQ(host_allocations, warm);
  EXPECT_EQ(rig.gpu.calls(), calls);
  EXPECT_EQ(rig.stats().stitches, stitches / 2 * 3);
}

TEST(WarmPath, OnAStreamThatNobodyVouchesForAsksOnlyWhichStreamItIs) {
  Rig rig;
  const StreamHandle stream = rig.gpu.create_stream();
  rig.free(rig.allocate_busy(kKiB, stream));
  const std::size_t calls = rig.gpu.calls();
  const std::size_t warm = host_allocations;
  for (int i = 0; i < 10; ++i) must(rig->free_on(must(rig->allocate(0, kKiB, stream)), 0, stream));
  EXPECT_EQ(host_allocations, warm);
  EXPECT_EQ(rig.gpu.calls(), calls + 20);

  rig.gpu.destroy_stream(stream);
  ASSERT_EQ(rig.gpu.create_stream(), stream);
  rig.allocate(kKiB, stream);  // complains if it gets what the earlier stream still uses
}

}  // namespace
}  // namespace darn::testing
