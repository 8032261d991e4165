#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "host.hpp"

namespace {

long resident_shared_mib() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "RssShmem:";) {
  }
  long kib = -1024;
  status >> kib;
  return kib / 1024;
}

TEST(PinnedApi, ResidentMemoryFollowsWhatIsPinned) {
  const long before = resident_shared_mib();
  if (before < 0) GTEST_SKIP() << "this kernel does not count resident shared memory";
  darn::pinned::free(darn::pinned::allocate(150 * kMiB));
  void* block = darn::pinned::allocate(200 * kMiB);
  std::memset(block, 1, 200 * kMiB);
  EXPECT_NEAR(static_cast<double>(resident_shared_mib() - before), 200, 4);
  darn::pinned::free(block);
  darn::pinned::trim();
  EXPECT_LE(resident_shared_mib(), before + 1);
  EXPECT_EQ(darn::pinned::stats().reserved_bytes.all.current, 0);
}

TEST(PinnedApi, AForkedChildReadsInheritedBlocksAndCannotChangeTheParents) {
  auto* block = static_cast<char*>(darn::pinned::allocate(4 * kMiB));
  block[5] = 7;
  const pid_t child = fork();
  if (child == 0) {
    const bool read = block[5] == 7;
    block[5] = 9;
    void* more = nullptr;
    _exit(read && darn_free_pinned(block) == DARN_OK && darn_free_pinned(&more) == DARN_INVALID_POINTER &&
                  darn_allocate_pinned(0, 1, &more) == DARN_INVALID_STATE
              ? 0
              : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(block[5], 7);
  darn::pinned::free(block);
}

}  // namespace
