// Every driver call of every operation fails in its turn.

#include "support/pools.hpp"

namespace darn::testing {
namespace {

// What a scenario has allocated, and the operation that is to fail.
struct Scene {
  explicit Scene(const Settings& settings) : rig(settings, {.capacity = 128 * kMiB}) {}

  Range hold(std::size_t size, StreamHandle stream = kMain) {
    return held.emplace_back(rig.allocate_busy(size, stream));
  }
  Status request(std::size_t size, StreamHandle stream = kMain) {
    DARN_LET(address, rig->allocate(0, size, stream));
    rig.gpu.expect_usable(stream, held.emplace_back(Range::sized(address, size)));
    return {};
  }
  void make_holes() {
    const Range first = rig.allocate_busy(6 * kMiB);
    hold(kGranule);
    const Range second = rig.allocate_busy(6 * kMiB);
    hold(kGranule);
    for (const Range hole : {first, second}) rig.free(hole);
  }
  void tag_a_stitch() {
    const InTag scope(*rig, "kv");
    make_holes();
    hold(14 * kMiB);
  }

  Rig rig;
  std::vector<Range> held;
  std::function<Status()> operation;
  std::function<void()> afterwards = [] {};
};

struct Scenario {
  const char* name;
  const char* settings;
  void (*set_up)(Scene& s);

  friend std::ostream& operator<<(std::ostream& out, const Scenario& scenario) {
    return out << scenario.name;
  }
};

void first_request(Scene& s) {
  s.operation = [&] { return s.request(3 * kMiB); };
}

void growing_stitch(Scene& s) {
  s.make_holes();
  s.operation = [&] { return s.request(18 * kMiB); };
}

void eviction(Scene& s) {
  s.make_holes();
  for (const std::size_t size : {12 * kMiB, 20 * kMiB}) s.rig.free(s.rig.allocate_busy(size));
  s.operation = [&] { return s.request(28 * kMiB); };
}

void hand_over(Scene& s) {
  s.rig.free(s.rig.allocate_busy(40 * kMiB, s.rig.vouched_stream()));
  s.rig.gpu.finish_all();
  s.operation = [&, taker = s.rig.gpu.create_stream()] { return s.request(30 * kMiB, taker); };
}

void pending_free(Scene& s) {
  s.operation = [&, side = s.rig.vouched_stream()]() -> Status {
    DARN_TRY(s.request(8 * kMiB));
    s.rig.gpu.wait_for(side, kMain);
    s.rig.gpu.launch(side, s.held.back());
    DARN_TRY(s.rig->free_on(s.held.back().begin, 0, side));
    s.held.pop_back();
    return s.request(8 * kMiB);
  };
}

void recovery(Scene& s) {
  {
    const InPool routed(s.rig, kPool);
    s.rig.free(s.rig.allocate_busy(50 * kMiB));
  }
  s.rig.free(s.rig.allocate_busy(50 * kMiB, s.rig.vouched_stream()));
  s.operation = [&] { return s.request(110 * kMiB); };
}

void first_overflow(Scene& s) {
  s.hold(120 * kMiB);
  s.operation = [&] { return s.request(20 * kMiB); };
  s.afterwards = [&] { EXPECT_TRUE(s.rig.gpu.is_on_host(s.held.back())); };
}

void stitch_in_overflow(Scene& s) {
  s.hold(126 * kMiB);
  s.hold(2 * kMiB);
  growing_stitch(s);
}

// The second block's view evicts the first's.
void mixed_block(Scene& s) {
  s.hold(96 * kMiB);
  const Range first = s.rig.allocate_busy(48 * kMiB);
  EXPECT_EQ(s.rig.gpu.bytes_on_host(first), 16 * kMiB);
  s.rig.free(first);
  must(s.rig.device().timeline.synchronize());
  s.operation = [&] { return s.request(48 * kMiB); };
}

void trim_after_mixed_block(Scene& s) {
  mixed_block(s);
  s.operation = [&] { return s.rig.device().reclaimer.trim(); };
}

void trim_of_overflow(Scene& s) {
  s.hold(126 * kMiB);
  s.rig.free(s.rig.allocate_busy(12 * kMiB));
  s.operation = [&] { return s.rig.device().reclaimer.trim(); };
}

void trim(Scene& s) {
  s.make_holes();
  s.rig.free(s.rig.allocate_busy(12 * kMiB));
  s.operation = [&] { return s.rig.device().reclaimer.trim(); };
}

void restore(Scene& s) {
  must(s.rig.device().pools.retain(kPool, nullptr));
  const InPool routed(s.rig, kPool);
  s.rig.use_on(s.rig.vouched_stream(), s.hold(kMiB));
  s.operation = [&, saved = must(save_checkpoint(s.rig.device(), kPool))] {
    return restore_checkpoint(s.rig.device(), saved).take_status();
  };
  s.afterwards = [&] { must(s.rig.device().pools.drop_use(kPool)); };
}

void sleep(Scene& s) {
  s.tag_a_stitch();
  s.operation = [&] {
    Status status = s.rig->sleep("kv", true);
    if (!status.ok()) s.rig.gpu.launch(kMain, s.held.back());
    return status;
  };
  s.afterwards = [&] { must(s.rig->wake("kv")); };
}

void wake(Scene& s) {
  s.tag_a_stitch();
  must(s.rig->sleep("kv", true));
  s.operation = [&] {
    Status status = s.rig->wake("kv");
    EXPECT_EQ(s.rig.reserved(), status.ok() ? 18 * kMiB : 0);
    return status;
  };
}

void peer_access(Scene& s) {
  growing_stitch(s);
  must(s.operation());
  s.operation = [&] { return s.rig->enable_peer_group(std::array{0, 1}); };
  s.afterwards = [&] { EXPECT_TRUE(s.rig.gpu.peer_can_access(s.held.back())); };
}

void sharing(Scene& s) {
  const darn_shared_block shared = must(s.rig->export_block(s.hold(6 * kMiB).begin));
  s.operation = [&, handle = std::string(shared.handle, shared.handle + shared.handle_size)]() -> Status {
    DARN_LET(base, s.rig.device().importer.import(handle));
    EXPECT_EQ(s.rig.gpu.physical(Range::sized(base, 6 * kMiB)), s.rig.gpu.physical(s.held.back()));
    return s.rig.device().importer.close(base);
  };
}

void pinning(Scene& s) {
  s.rig.gpu.has_context = true;
  s.operation = [&]() -> Status {
    DARN_LET(block, s.rig->allocate_pinned(0, kMiB));
    Status status = s.rig->record_pinned(block, 0, kMain).take_status();
    must(s.rig->free_pinned(block));
    return status.ok() ? s.rig->pinned().trim() : std::move(status);
  };
}

void check(Scene& s) {
  s.rig.free(s.rig.allocate_busy(kMiB));
  s.rig.gpu.finish_all();
  s.operation = [&]() -> Status {
    DARN_TRY(s.request(kMiB));
    return s.rig->verify();
  };
}

class DriverFailure : public ::testing::TestWithParam<Scenario> {};

TEST(LastingDriverFailure, MakesNoRequestKeepItsPages) {
  Rig rig;
  rig.make_holes(4, 16 * kMiB);
  rig.free(rig.allocate(48 * kMiB));
  rig.gpu.always_fail("release_addresses");
  EXPECT_FALSE(rig.device().reclaimer.trim().ok());
  const std::size_t held = rig.gpu.bytes_in_use();
  EXPECT_FALSE(rig->allocate(0, 200 * kMiB, kMain).ok());
  EXPECT_EQ(rig.gpu.bytes_in_use(), held);
  rig.gpu.stop_failing();
  rig.allocate(200 * kMiB);
}

TEST_P(DriverFailure, IsOneErrorThatLeaksNothingAndTheNextTryWorks) {
  Settings settings = with(GetParam().settings);
  settings.view_limits.views = 1;
  for (const darn_status code : {DARN_DRIVER_ERROR, DARN_OUT_OF_MEMORY}) {
    for (std::size_t skipped = 0;; ++skipped) {
      SCOPED_TRACE(concat("call ", skipped, " fails with code ", code));
      Scene scene(settings);
      GetParam().set_up(scene);
      scene.rig.gpu.fail_after(skipped, code);
      const Status status = scene.operation();
      if (!scene.rig.gpu.disarm()) {
        ASSERT_TRUE(status.ok() && skipped > 0) << status.message();
        break;
      }
      validate(scene.rig.device());
      if (!status.ok()) {
        EXPECT_THAT(status.message(), HasSubstr("by injection"));
        must(scene.operation());
      }
      scene.afterwards();
      for (const Range block : scene.held) {
        scene.rig.gpu.launch(kMain, block);
        scene.rig.free(block);
      }
      must(scene.rig.device().reclaimer.trim());
      must(scene.rig->pinned().trim());
      EXPECT_EQ(scene.rig.gpu.bytes_in_use() + scene.rig.gpu.host_bytes_in_use() + scene.rig.reserved(), 0U);
      EXPECT_EQ(scene.rig->pinned().stats().reserved_bytes.all.current, 0);
      if (HasFailure()) return;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Operations, DriverFailure,
    ::testing::Values(
        Scenario{"FirstRequest", "", first_request},
        Scenario{"FirstSegment", "strategy:segments", first_request},
        Scenario{"GrowingStitch", "headroom:1MiB", growing_stitch},
        Scenario{"Eviction", "hand_over:off", eviction}, Scenario{"HandOver", "", hand_over},
        Scenario{"PendingFree", "", pending_free}, Scenario{"UncachedFree", "strategy:none", pending_free},
        Scenario{"Recovery", "", recovery}, Scenario{"RecoveryOfSegments", "strategy:segments", recovery},
        Scenario{"FirstOverflow", "overflow:64MiB", first_overflow},
        Scenario{"StitchInOverflow", "overflow:64MiB", stitch_in_overflow},
        Scenario{"MixedBlock", "overflow:96MiB", mixed_block},
        Scenario{"TrimAfterMixedBlock", "overflow:96MiB", trim_after_mixed_block},
        Scenario{"TrimOfOverflow", "overflow:64MiB", trim_of_overflow}, Scenario{"Trim", "", trim},
        Scenario{"TrimOfSegments", "strategy:segments", trim}, Scenario{"Restore", "", restore},
        Scenario{"Sleep", "", sleep}, Scenario{"Wake", "", wake}, Scenario{"PeerAccess", "", peer_access},
        Scenario{"Import", "", sharing}, Scenario{"Pinning", "", pinning},
        Scenario{"Check", "check:on,check_quarantine:0", check}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace darn::testing
