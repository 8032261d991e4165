#include "base/machine.hpp"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>

#include "base/system.hpp"
#include "base/text.hpp"
#include "pinned/host_file.hpp"
#include "support/rig.hpp"

namespace darn::testing {
namespace {

class Machine : public ::testing::Test {
 protected:
  Machine() { write("/proc/meminfo", "MemTotal: 67108864 kB\nMemFree: 1 kB\nMemAvailable: 33554432 kB\n"); }
  ~Machine() override { std::filesystem::remove_all(root); }

  template <typename Text>
  void write(const std::string& path, const Text& text) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }

  const std::string root = concat(::testing::TempDir(), "darn-machine-", getpid());
};

TEST_F(Machine, WithoutAContainerTheMachineIsTheLimit) {
  const HostMemory memory = host_memory(root);
  EXPECT_EQ(memory.total, 64 * kGiB);
  EXPECT_THAT(likely_limit(33 * kGiB, 0, memory), HasSubstr("The machine has 32.00 GiB of 64.00 GiB left"));
}

TEST_F(Machine, AnAncestorGroupsLimitAppliesAndItsCachesCountAsAvailable) {
  write("/proc/self/cgroup", "0::/pod/job\n");
  write("/sys/fs/cgroup/pod/job/memory.max", "max\n");
  write("/sys/fs/cgroup/pod/memory.max", 8 * kGiB);
  write("/sys/fs/cgroup/pod/memory.current", 7 * kGiB);
  write("/sys/fs/cgroup/pod/memory.stat",
        concat("anon 5\ninactive_file ", kGiB, "\nactive_file ", kGiB, "\n"));
  EXPECT_THAT(likely_limit(4 * kGiB, 0, host_memory(root)),
              HasSubstr("container's memory limit leaves 3.00 GiB of 8.00 GiB"));
}

TEST_F(Machine, SwapIsAvailableButCannotBeLocked) {
  write("/proc/meminfo", "MemTotal: 8388608 kB\nMemAvailable: 2097152 kB\nSwapFree: 4194304 kB\n");
  EXPECT_EQ(host_memory(root).available, 6 * kGiB);
  EXPECT_EQ(host_memory(root).lockable, 2 * kGiB);
  write("/proc/self/cgroup", "0::/\n");
  write("/sys/fs/cgroup/memory.max", kGiB);
  EXPECT_EQ(host_memory(root).lockable, kGiB);
}

TEST_F(Machine, ReadsTheFirstVersionOfControlGroups) {
  write("/proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/abc\n");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", 4 * kGiB);
  write("/sys/fs/cgroup/memory/memory.usage_in_bytes", kGiB);
  EXPECT_EQ(host_memory(root).available, 3 * kGiB);
}

TEST_F(Machine, NamesTheLimitOnLockedMemory) {
  rlimit before{};
  getrlimit(RLIMIT_MEMLOCK, &before);
  const rlimit none{0, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &none), 0);
  EXPECT_THAT(likely_limit(kMiB, 0, host_memory(root)), HasSubstr("ulimit -l"));
  setrlimit(RLIMIT_MEMLOCK, &before);
}

TEST_F(Machine, FindsTheNodeOfAGpuOnlyWhereThereAreSeveral) {
  write("/sys/bus/pci/devices/0000:3b:00.0/numa_node", "1\n");
  write("/sys/bus/pci/devices/0000:4c:00.0/numa_node", "-1\n");
  write("/sys/devices/system/node/online", "0\n");
  EXPECT_EQ(numa_node_near("0000:3B:00.0", root), std::nullopt);
  write("/sys/devices/system/node/online", "0-1\n");
  EXPECT_EQ(numa_node_near("0000:3B:00.0", root), 1);
  EXPECT_EQ(numa_node_near("0000:4C:00.0", root), std::nullopt);
}

TEST(HostFile, PrefersTheNodeThatItIsGiven) {
  int policy = 0;
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0 || policy != MPOL_DEFAULT) {
    GTEST_SKIP() << "this process cannot choose its nodes";
  }
  HostFile file;
  const Extents extents = must(file.claim(kGranule));
  const Address address = must(map_aligned(kGranule, PROT_NONE));
  must(file.map(address, extents, MAP_SHARED));
  must(file.populate(address, extents, 0));
  syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, address, MPOL_F_ADDR);
  EXPECT_EQ(policy, MPOL_PREFERRED);
  munmap(to_pointer(address), kGranule);
}

}  // namespace
}  // namespace darn::testing
