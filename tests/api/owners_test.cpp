#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "darn/buffer.hpp"
#include "darn/pmr.hpp"
#include "darn/scopes.hpp"
#include "host.hpp"

namespace {

TEST(Buffer, FreesItsMemoryOnceByItsOwnDeleter) {
  int foreign_frees = 0;
  {
    darn::Buffer on_device(kDevice, 1000);
    const darn::Buffer pinned = darn::Buffer::pinned(1000);
    darn::Buffer foreign =
        darn::Buffer::adopt(&foreign_frees, 4, [](void* count) { ++*static_cast<int*>(count); });
    on_device = std::move(foreign);
    EXPECT_EQ(kDevice.stats().live_blocks.all.current, 0);
    EXPECT_EQ(on_device.data<int>(), &foreign_frees);
    EXPECT_EQ(darn::pinned::stats().live_blocks.all.current, 1);
  }
  EXPECT_EQ(foreign_frees, 1);
  EXPECT_EQ(darn::pinned::stats().live_blocks.all.current, 0);
  darn::free(darn::Buffer(kDevice, 1).release());
}

TEST(Scopes, NestedPoolsTakeTheRequestsAndTheirBlocksOutliveThem) {
  darn::Buffer survivor;
  {
    const darn::Pool outer(kDevice);
    const darn::Pool inner(kDevice, DARN_STRATEGY_BINS);
    const darn::Scope in_outer = outer.use();
    {
      const darn::Scope in_inner = inner.use();
      survivor = darn::Buffer(kDevice, 1000);
    }
    EXPECT_EQ(darn::find_block(darn::Buffer(kDevice, 1).data()).pool.low, outer.id().low);
  }
  kDevice.trim();
  EXPECT_EQ(darn::find_block(survivor.data()).size, 4096U);
  survivor = {};
  kDevice.trim();
  EXPECT_TRUE(kDevice.pools().empty());
}

TEST(Scopes, APoolTakesItsSegmentsFromTheCallersFunctions) {
  int segments = 0;
  {
    const darn::Pool pool(kDevice, {.user = &segments,
                                    .allocate =
                                        [](void* user, int, size_t size) {
                                          ++*static_cast<int*>(user);
                                          return std::aligned_alloc(512, size);
                                        },
                                    .release =
                                        [](void* user, int, void* segment, size_t) {
                                          --*static_cast<int*>(user);
                                          std::free(segment);
                                        }});
    const darn::Scope in_pool = pool.use();
    const darn::Scope held = darn::hold_driver();
    const darn::Buffer buffer(kDevice, 1);
    EXPECT_EQ(segments, 1);
  }
  kDevice.trim();
  EXPECT_EQ(segments, 0);
  EXPECT_EQ(darn_resume_driver(), DARN_INVALID_STATE);
}

TEST(Scopes, ATagSleepsButNotWhileACaptureIsAnnounced) {
  const darn::Device device(0);
  const darn::Buffer staging = darn::Buffer::pinned(1, 0);
  const darn::Scope tagged = darn::tag("scoped");
  const darn::Buffer block(device, 1);
  *staging.data<char>() = 'x';
  device.copy_async(block.data(), staging.data(), 1, nullptr);
  {
    const darn::Scope capture = darn::announce_capture(device);
    EXPECT_THROW(darn::sleep("scoped", true), darn::Error);
  }
  darn::sleep("scoped", true);
  darn::wake("scoped");
  EXPECT_EQ(*block.data<char>(), 'x');
  EXPECT_THROW(darn::verify(), darn::Error);  // checking is off
}

TEST(PinnedResource, ServesContainersAndAnyAlignment) {
  darn::PinnedResource resource;
  {
    const std::pmr::vector<int> numbers(1000, 7, &resource);
    EXPECT_TRUE(darn::pinned::record_stream(&numbers[500], 0, nullptr));
    void* aligned = resource.allocate(100, 1 << 16);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(aligned) % (1 << 16), 0U);
    resource.deallocate(aligned, 100, 1 << 16);
  }
  EXPECT_EQ(darn::pinned::stats().live_blocks.all.current, 0);
  EXPECT_THROW(static_cast<void>(resource.allocate(std::size_t{1} << 60)), std::bad_alloc);
  darn::pinned::trim();
}

}  // namespace
