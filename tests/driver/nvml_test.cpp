#include "driver/cuda/nvml.hpp"

#include <climits>

#include "support/rig.hpp"

namespace darn::testing {
namespace {

constexpr Nvml kOneGpu{
    .find_device = [](const char* address,
                      void**) { return std::string_view(address) == "0000:3b:00.0" ? 0 : 6; },
    .list_processes =
        [](void*, unsigned* count, Nvml::Process* processes) {
          processes[0] = {41, ULLONG_MAX};
          processes[1] = {42, kGiB};
          *count = 2;
          return 0;
        }};

TEST(Nvml, ListsTheProcessesWhoseMemoryIsKnown) {
  const std::vector<ProcessMemory> found = kOneGpu.processes("0000:3b:00.0");
  ASSERT_EQ(found.size(), 1U);
  EXPECT_EQ(found[0].pid, 42);
  EXPECT_EQ(found[0].bytes, kGiB);
}

TEST(Nvml, ListsNothingWithoutTheLibraryOrTheDevice) {
  EXPECT_TRUE(Nvml{}.processes("0000:3b:00.0").empty());
  EXPECT_TRUE(kOneGpu.processes("").empty());
}

}  // namespace
}  // namespace darn::testing
