#include <thread>

#include "support/pools.hpp"

namespace darn::testing {
namespace {

using ::testing::AllOf;
using ::testing::Not;

constexpr FakeGpu::Options kSmallCard{.capacity = 128 * kMiB};

std::string refusal(Rig& rig, std::size_t size, StreamHandle stream = kMain) {
  const Result<Address> address = rig->allocate(0, size, stream);
  EXPECT_EQ(address.code(), DARN_OUT_OF_MEMORY);
  return address.message();
}

template <typename Action>
std::string said_during(Action action) {
  ::testing::internal::CaptureStderr();
  action();
  return ::testing::internal::GetCapturedStderr();
}

// A machine whose available memory shrinks as darn takes host pages.
Settings on_machine(Settings settings, const std::unique_ptr<Rig>& rig, HostMemory memory) {
  settings.read_host_memory = [&rig, memory] {
    HostMemory now = memory;
    now.lockable -= rig->gpu.host_bytes_in_use();
    return now;
  };
  return settings;
}

TEST(Overflow, ServesWhatTheCardOrTheLimitRefuses) {
  for (const char* settings :
       {"overflow:64MiB", "overflow:64MiB,strategy:segments", "overflow:50%,limit:126MiB"}) {
    Rig rig(with(settings), kSmallCard);
    EXPECT_FALSE(rig.gpu.is_on_host(rig.allocate_busy(120 * kMiB)));
    EXPECT_TRUE(rig.gpu.is_on_host(rig.allocate_busy(40 * kMiB)));
    const darn_stats stats = rig.stats();
    EXPECT_EQ(rig.reserved(), 120 * kMiB);
    EXPECT_EQ(stats.overflow_bytes.current, 40 * kMiB);
    EXPECT_EQ(stats.overflow_used_bytes, 40 * kMiB);
    EXPECT_EQ(stats.live_bytes.all.current, 160 * kMiB);
    EXPECT_EQ(stats.recoveries, 1);
    EXPECT_EQ(stats.out_of_memory, 0);
    EXPECT_THAT(rig.device().pools.list(), IsEmpty());
  }
}

TEST(Overflow, ServesARequestThatIsLargerThanTheCard) {
  Rig rig(with("overflow:1GiB"), kSmallCard);
  EXPECT_TRUE(rig.gpu.is_on_host(rig.allocate(600 * kMiB)));
  EXPECT_THAT(refusal(rig, 2 * kGiB), HasSubstr("larger than the device"));
  EXPECT_THAT(refusal(rig, SIZE_MAX), HasSubstr("more than 1EB"));
}

TEST(Overflow, ComesAfterRecovery) {
  Rig rig(with("overflow:64MiB"), kSmallCard);
  const StreamHandle side = rig.vouched_stream();
  for (const bool has_host_pages : {false, true}) {
    const Range used = rig.allocate(100 * kMiB);
    if (has_host_pages) rig.free(rig.allocate(40 * kMiB));
    rig.use_on(side, used);
    rig.free(used);
    const Range next = rig.allocate_busy(60 * kMiB, side);
    EXPECT_FALSE(rig.gpu.is_on_host(next));
    rig.free(next);
  }
}

TEST(Overflow, KeepsItsPagesUntilATrimButPrefersTheCard) {
  Rig rig(with("overflow:64MiB"), kSmallCard);
  std::size_t calls = 0;
  for (int step = 0; step < 3; ++step) {
    const Range most = rig.allocate_busy(120 * kMiB);
    const Range rest = rig.allocate_busy(40 * kMiB);
    for (const Range block : {most, rest}) rig.free(block);
    const Range usual = rig.allocate_busy(40 * kMiB);
    EXPECT_FALSE(rig.gpu.is_on_host(usual));
    rig.free(usual);
    if (step == 0) calls = rig.gpu.calls("map");
  }
  EXPECT_EQ(rig.gpu.calls("map"), calls);
  EXPECT_EQ(rig.gpu.host_bytes_in_use(), 40 * kMiB);
  must(rig.device().reclaimer.trim());
  EXPECT_EQ(rig.gpu.host_bytes_in_use(), 0U);
  EXPECT_EQ(rig.stats().overflow_bytes.peak, 40 * kMiB);
  reset_peaks(rig.device());
  EXPECT_EQ(rig.stats().overflow_bytes.peak, 0);
  EXPECT_EQ(read_usage(rig.device()).most_overflow_bytes, 40 * kMiB);
}

TEST(Overflow, KeepsItsPagesThroughAHopelessRequest) {
  Rig rig(with("overflow:256MiB"), kSmallCard);
  rig.free(rig.allocate(200 * kMiB));
  refusal(rig, kGiB);
  EXPECT_EQ(rig.gpu.host_bytes_in_use(), 200 * kMiB);
}

TEST(Overflow, ATrimReportsAndRetriesWhatTheDriverRefuses) {
  Rig rig(with("overflow:256MiB"), kSmallCard);
  rig.free(rig.allocate(200 * kMiB));
  rig.gpu.always_fail("release_page");
  EXPECT_FALSE(rig.device().reclaimer.trim().ok());
  rig.gpu.stop_failing();
  must(rig.device().reclaimer.trim());
  EXPECT_EQ(rig.gpu.host_bytes_in_use(), 0U);
}

TEST(Overflow, WaitsForTheDeviceOnlyTheFirstTime) {
  Rig rig(with("overflow:1GiB"), kSmallCard);
  const StreamHandle side = rig.vouched_stream();
  rig.allocate_busy(124 * kMiB);
  rig.allocate_busy(8 * kMiB);
  const std::size_t waits = rig.gpu.calls("synchronize");
  EXPECT_GT(waits, 0U);
  for (std::size_t i = 0; i < 40; ++i) {
    const Range block = rig.allocate_busy(i % 2 == 0 ? 6 * kMiB : 900 * kKiB);
    if (i % 4 != 0) continue;
    rig.gpu.wait_for(side, kMain);
    rig.use_on(side, block);
    rig.free(block);
  }
  EXPECT_EQ(rig.gpu.calls("synchronize"), waits);
}

TEST(Overflow, ReusesABlockOnlyAfterItsRecordedUses) {
  Rig rig(with("overflow:40MiB"), kSmallCard);
  const StreamHandle side = rig.vouched_stream();
  rig.allocate(120 * kMiB);
  const Range first = rig.allocate(40 * kMiB);
  rig.use_on(side, first);
  rig.free(first);
  EXPECT_EQ(rig.stats().overflow_used_bytes, 40 * kMiB);
  EXPECT_TRUE(rig.gpu.is_on_host(rig.allocate(40 * kMiB)));
}

TEST(Overflow, LeavesAMarginOnTheCardUnlessTheHostRefusesToo) {
  Rig rig(with("overflow:8MiB"), {.capacity = kGiB});
  rig.allocate(kGiB - 8 * kMiB);
  EXPECT_TRUE(rig.gpu.is_on_host(rig.allocate(8 * kMiB)));
  EXPECT_FALSE(rig.gpu.is_on_host(rig.allocate(8 * kMiB)));
}

TEST(Overflow, IsRefusedToGraphsPoolsTagsAndPlainBlocks) {
  Rig rig(with("overflow:64MiB"), kSmallCard);
  rig.allocate(120 * kMiB);
  const StreamHandle stream = rig.vouched_stream(DARN_VOUCH_ALIVE_MAY_CAPTURE);
  const auto is_refused_as = [&](const char* kind, StreamHandle on = kMain) {
    EXPECT_THAT(refusal(rig, 20 * kMiB, on), AllOf(HasSubstr(kind), HasSubstr("cannot overflow")));
  };
  capture(rig, stream, kPool, [&] { is_refused_as("of a graph", stream); });
  rig.gpu.begin_capture(stream);
  is_refused_as("of a graph", stream);
  EXPECT_TRUE(rig.gpu.end_capture(stream));
  {
    const InPool routed(rig, kOtherPool);
    is_refused_as("of a private pool");
  }
  {
    const InTag tagged(*rig, "kv");
    is_refused_as("of a tag");
  }
  rig->begin_plain();
  is_refused_as("Plain blocks");
  must(rig->end_plain());
  EXPECT_EQ(rig.gpu.host_bytes_in_use(), 0U);
}

TEST(Overflow, IsNotExportedAndCountsAsItsDevices) {
  Rig rig(with("overflow:64MiB"), {.capacity = 128 * kMiB, .tapped = true});
  const Range on_card = rig.allocate(120 * kMiB);
  const Range on_host = rig.allocate(20 * kMiB);
  EXPECT_THAT(rig->export_block(on_host.begin).message(), HasSubstr("has overflowed into host memory"));
  DriverListener::Allocation found;
  ASSERT_TRUE(rig.gpu.listener->find_allocation(on_host.begin + kMiB, &found));
  EXPECT_EQ(found.base, on_host.begin);
  EXPECT_FALSE(found.exportable);
  EXPECT_EQ(rig.gpu.listener->device_overflowing_at(on_host.end - 1), 0);
  EXPECT_EQ(rig.gpu.listener->device_overflowing_at(on_card.begin), -1);
  must(rig->enable_peer_group(std::array{0, 1}));
  EXPECT_TRUE(rig.gpu.peer_can_access(on_host));
}

TEST(Overflow, IsOfferedWhereItWouldHaveBeenEnough) {
  Rig rig(impatient(), kSmallCard);
  rig.allocate(120 * kMiB);
  EXPECT_THAT(refusal(rig, 20 * kMiB), HasSubstr("`darn run --overflow 1GiB` would have served"));
  EXPECT_THAT(refusal(rig, 5 * kGiB), HasSubstr("--overflow 5GiB"));
  EXPECT_THAT(refusal(rig, 30 * kGiB), Not(HasSubstr("verflow"))) << "the machine lacks that";
  const InTag tagged(*rig, "kv");
  EXPECT_THAT(refusal(rig, 20 * kMiB), Not(HasSubstr("verflow")));
}

TEST(Overflow, EndsInTheUsualErrorWhichAccountsForIt) {
  Rig rig(with("overflow:32MiB"), kSmallCard);
  rig.allocate(120 * kMiB);
  rig.allocate(20 * kMiB);
  EXPECT_THAT(refusal(rig, 20 * kMiB),
              AllOf(HasSubstr("darn holds 120.00 MiB: 120.00 MiB live"),
                    HasSubstr("Overflow holds 20.00 MiB of host memory beside that, with 20.00 MiB live"),
                    HasSubstr("refused this request: the overflow's allowance of 32.00 MiB"),
                    HasSubstr("--overflow 1GiB")));
  EXPECT_EQ(rig.stats().out_of_memory, 1);
}

TEST(Overflow, CanBeTurnedOnAndOffWhileInUse) {
  Rig rig(impatient(), kSmallCard);
  rig.allocate(120 * kMiB);
  must(rig->reconfigure("overflow:64MiB"));
  rig.free(rig.allocate(20 * kMiB));
  must(rig->reconfigure("overflow:16MiB"));
  EXPECT_THAT(refusal(rig, 20 * kMiB), HasSubstr("allowance of 16.00 MiB"));
  must(rig->reconfigure("overflow:off"));
  EXPECT_THAT(refusal(rig, 20 * kMiB), HasSubstr("may hold 0"));
}

TEST(Overflow, LeavesAReserveOfWhatIsAvailable) {
  std::unique_ptr<Rig> rig;
  const HostMemory busy{
      .total = 10 * kGiB, .available = 9 * kGiB, .in_container = true, .lockable = 1100 * kMiB};
  rig = std::make_unique<Rig>(on_machine(with("overflow:2GiB"), rig, busy), kSmallCard);
  rig->allocate(120 * kMiB);
  rig->allocate(60 * kMiB);
  EXPECT_THAT(refusal(*rig, 20 * kMiB),
              AllOf(HasSubstr("the container has only 1.02 GiB"), Not(HasSubstr("--overflow"))));
}

TEST(Overflow, StopsBetweenPagesIfOthersTakeTheMemory) {
  Settings settings = with("overflow:2GiB");
  std::size_t left = 4 * kGiB;
  settings.read_host_memory = [&] { return HostMemory{.total = 10 * kGiB, .lockable = left}; };
  Rig rig(settings, kSmallCard);
  rig.gpu.before_call = [&](std::string_view /*call*/) {
    if (rig.gpu.host_bytes_in_use() > 100 * kMiB) left = kGiB;
  };
  EXPECT_THAT(refusal(rig, kGiB), HasSubstr("the machine has only 1024.00 MiB"));
  EXPECT_EQ(rig.gpu.host_bytes_in_use(), 0U);
}

TEST(Overflow, TakesOnlyItsShareAmongRanks) {
  Settings settings = with("overflow:2GiB");
  settings.ranks = 8;
  std::unique_ptr<Rig> rig;
  rig = std::make_unique<Rig>(on_machine(settings, rig, {.total = 10 * kGiB, .lockable = 9 * kGiB}),
                              kSmallCard);
  EXPECT_THAT(said_during([&] { rig->device(); }),
              AllOf(HasSubstr("may overflow by 1.12 GiB, not 2.00 GiB"), HasSubstr("one of 8 ranks")));
  rig->allocate(kGiB);
  EXPECT_THAT(refusal(*rig, 200 * kMiB),
              AllOf(HasSubstr("allowance of 1.12 GiB"), Not(HasSubstr("--overflow"))));
}

TEST(Overflow, SaysAtFirstUseThatTheDriverLacksHostPages) {
  Rig rig(with("overflow:64MiB"), {.capacity = 128 * kMiB, .host_capacity = {}});
  EXPECT_THAT(said_during([&] { rig.allocate(120 * kMiB); }), HasSubstr("has no host pages"));
  EXPECT_THAT(refusal(rig, 20 * kMiB), HasSubstr("Overflow is not available: the fake driver has no"));
  EXPECT_EQ(rig.device().overflow.probe().code(), DARN_UNAVAILABLE);
}

TEST(Overflow, IsAnnouncedOnceWithItsSizeAndSite) {
  Rig rig(with("overflow:64MiB"), kSmallCard);
  rig.allocate(120 * kMiB);
  Stack::set_writer([](char* text, std::size_t capacity) {
    return std::string_view("/site-packages/lib.py:1 in f\ntrain.py:7 in step\nmain.py:2 in m\n")
        .copy(text, capacity);
  });
  const std::string said = said_during([&] { rig.allocate(20 * kMiB); });
  Stack::set_writer(nullptr);
  EXPECT_THAT(said, AllOf(HasSubstr("a block of 20.00 MiB"), HasSubstr("at train.py:7 in step.")));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
  EXPECT_EQ(said_during([&] { rig.allocate(20 * kMiB); }), "");
}

TEST(Overflow, WarnsOnceOfBlocksThatStayAcrossSteps) {
  Rig rig(with("overflow:64MiB"), kSmallCard);
  rig.allocate(128 * kMiB);
  rig.allocate(kKiB);
  const auto steps = [&](int count, std::size_t size) {
    return said_during([&] {
      const Range block = rig.allocate(size);
      for (int i = 0; i < count; ++i) rig.device().overflow.end_step();
      rig.free(block);
    });
  };
  for (int i = 0; i < 3; ++i) EXPECT_EQ(steps(1, 20 * kMiB), "");
  EXPECT_EQ(steps(5, kKiB), "");
  EXPECT_THAT(steps(2, 20 * kMiB), HasSubstr("in host memory across steps, 20.00 MiB"));
  EXPECT_EQ(steps(2, 20 * kMiB), "");
}

TEST(Overflow, WarnsAJobWithoutStepsAfterAWhileAndThenServesItWarm) {
  Settings settings = with("overflow:64MiB");
  settings.overflow_patience = std::chrono::milliseconds(20);
  Rig rig(settings, kSmallCard);
  rig.allocate(120 * kMiB);
  rig.free(rig.allocate(kKiB));
  const std::string said = said_during([&] {
    rig.allocate(20 * kMiB);
    std::this_thread::sleep_for(settings.overflow_patience);
    rig.free(rig.allocate(kKiB));
  });
  EXPECT_THAT(said, HasSubstr("for over a minute"));
  EXPECT_NE(rig->try_allocate(0, kKiB, kMain), 0U);
}

TEST(Overflow, ServesManyThreadsWithinItsLimit) {
  Rig rig(with("overflow:256MiB"), kSmallCard);
  rig.allocate(120 * kMiB);
  std::vector<std::jthread> threads(4);
  for (std::size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i, stream = rig.vouched_stream()] {
      for (std::size_t round = 0; round < 30; ++round) {
        rig.free(rig.allocate_busy((10 + (round + i) % 7 * 2) * kMiB, stream));
        if (round % 10 == i) must(rig.device().reclaimer.trim());
      }
    });
  }
  threads.clear();
  EXPECT_GT(rig.stats().overflow_bytes.peak, 0);
  EXPECT_LE(rig.stats().overflow_bytes.peak, 256 * kMiB);
}

}  // namespace
}  // namespace darn::testing
