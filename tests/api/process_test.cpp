// Forks and exits. Each test runs in a new process, in which darn has not been used.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

#include "darn/buffer.hpp"
#include "host.hpp"

namespace {

constexpr unsigned kPatienceSeconds = 60;

template <typename Body>
void expect_clean_exit(Body body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((alarm(kPatienceSeconds), std::exit(body() ? 0 : 1)), ::testing::ExitedWithCode(0), "");
}

TEST(Process, AskingForTheUsageDoesNotStartDarn) {
  expect_clean_exit([] {
    darn_usage usage{.struct_size = sizeof usage};
    return darn_get_usage(0, &usage) == DARN_INVALID_STATE && darn_configure("backend:host") == DARN_OK &&
           darn::Device(0).allocate(1000, nullptr) != nullptr &&
           darn::Device(0).usage().most_live_bytes == 1024;
  });
}

template <typename Body>
bool holds_in_child(Body body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(kPatienceSeconds / 4);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool can_allocate() {
  void* block = nullptr;
  return darn_allocate(0, kMiB, nullptr, &block) == DARN_OK && darn_free(block) == DARN_OK;
}

bool is_refused_as_forked() { return !can_allocate() && std::strstr(darn_last_error(), "forked") != nullptr; }

void churn() {
  const darn::Buffer block(kDevice, 3 * kMiB, nullptr);
  darn::pinned::free(darn::pinned::allocate(kMiB, 0));
  kDevice.trim();
}

TEST(Fork, BeforeTheFirstUseLeavesBothProcessesAHeap) {
  expect_clean_exit([] { return holds_in_child(can_allocate) && can_allocate(); });
}

// The host backend's pages are shared with the child, so a page that the child released would lose its bytes.
TEST(Fork, AfterItTheChildMayOnlyDropItsBlocksAndCallsNoDriver) {
  expect_clean_exit([] {
    auto* block = static_cast<char*>(kDevice.allocate(8 * kMiB));
    block[5] = 7;
    const auto in_child = [&] {
      return darn_free(block) == DARN_OK && darn_trim(0) == DARN_INVALID_STATE && is_refused_as_forked();
    };
    return holds_in_child(in_child) && block[5] == 7 && can_allocate();
  });
}

template <typename Busy, typename InChild>
void fork_beside(Busy busy, InChild in_child) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer's own malloc does not survive such a fork";
#endif
  expect_clean_exit([=] {
    const std::jthread other([=](const std::stop_token& stop) {
      while (!stop.stop_requested()) busy();
    });
    bool held = true;
    for (int i = 0; i < 100 && held; ++i) held = holds_in_child(in_child);
    return held;
  });
}

TEST(Fork, WhileAnotherThreadStartsAndAllocatesNeverHangsTheChild) {
  fork_beside(churn, [] { return can_allocate() || is_refused_as_forked(); });
}

TEST(Fork, WhileAnotherThreadConfiguresNeverHangsTheChild) {
  fork_beside([] { darn::configure("limit:50%"); }, can_allocate);
}

TEST(Exit, StaticObjectsOlderThanTheHeapMayFreeAndAllocate) {
  expect_clean_exit([] {
    static struct Cache {
      darn::Buffer block;
      ~Cache() {
        if (!can_allocate() || darn_trim(0) != DARN_OK) _exit(2);
      }
    } cache;
    cache.block = darn::Buffer(kDevice, 5 * kMiB, nullptr);
    darn::export_block(cache.block.data());
    return kDevice.allocate(kMiB) != nullptr && darn::pinned::allocate(kMiB) != nullptr;
  });
}

TEST(Exit, OtherThreadsMayStillBeAllocating) {
  expect_clean_exit([] {
    static std::atomic<int> rounds{0};
    std::thread([] {
      for (;; ++rounds) churn();
    }).detach();
    while (rounds < 3) std::this_thread::yield();
    return true;
  });
}

// A thread of darn's own that took the signal would kill a program that waits for it.
TEST(Exit, CtrlCGoesToTheProgramsOwnThreads) {
  expect_clean_exit([] {
    std::signal(SIGINT, SIG_DFL);
    darn::export_block(kDevice.allocate(kMiB));
    usleep(50'000);  // a new thread blocks every signal until it has started
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    pthread_sigmask(SIG_BLOCK, &interrupt, nullptr);
    kill(getpid(), SIGINT);
    usleep(50'000);
    int received = 0;
    return sigwait(&interrupt, &received) == 0;
  });
}

}  // namespace
