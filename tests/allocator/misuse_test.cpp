#include <cstring>
#include <limits>

#include "support/rig.hpp"

namespace darn::testing {
namespace {

class Misuse : public ::testing::Test {
 protected:
  Misuse() {
    rig_.make_holes(2, 20 * kMiB);
    stitched_ = rig_.allocate(40 * kMiB);
    plain_ = rig_.allocate(4 * kKiB);
  }

  template <typename Call>
  void expect_refused(darn_status code, const char* cause, Call call) {
    darn_stats before = rig_.stats();
    const auto outcome = call();
    EXPECT_EQ(outcome.code(), code);
    EXPECT_THAT(outcome.message(), HasSubstr(cause));
    before.out_of_memory += code == DARN_OUT_OF_MEMORY && std::string_view(cause) != "more than 1EB" ? 1 : 0;
    const darn_stats after = rig_.stats();
    EXPECT_EQ(std::memcmp(&before, &after, sizeof after), 0) << "the heap changed";
  }

  void expect_bad_pointer(Address address, const char* cause) {
    expect_refused(DARN_INVALID_POINTER, cause, [&] { return rig_->free(address); });
    expect_refused(DARN_INVALID_POINTER, cause, [&] { return rig_->record_stream(address, 0, kMain); });
  }

  Rig rig_;
  Range stitched_;
  Range plain_;
};

TEST_F(Misuse, AForeignPointerIsRefused) {
  const int local = 0;
  expect_bad_pointer(to_address(&local), "is foreign");
  expect_bad_pointer(std::numeric_limits<Address>::max(), "is foreign");
}

TEST_F(Misuse, AnInteriorPointerIsRefused) {
  expect_bad_pointer(plain_.begin + 1, "interior pointer, 1 bytes into the block of 4.00 KiB");
  expect_bad_pointer(stitched_.begin + 30 * kMiB,
                     "interior pointer, 31457280 bytes into the block of 40.00 MiB");
}

TEST_F(Misuse, AFreedPointerIsRefused) {
  for (const Range block : {plain_, stitched_}) {
    rig_.free(block);
    expect_bad_pointer(block.begin, "already freed");
  }
}

TEST_F(Misuse, SizesNearTheLargestAreRefused) {
  for (std::size_t less = 0; less <= 1024; ++less) {
    expect_refused(DARN_OUT_OF_MEMORY, "more than 1EB",
                   [&] { return rig_->allocate(0, std::numeric_limits<std::size_t>::max() - less, kMain); });
  }
  for (const std::size_t size : {kMaxRequest - 1, kMaxRequest, kMaxRequest + 1, 4 * kGiB + 1}) {
    expect_refused(DARN_OUT_OF_MEMORY, "larger than the device",
                   [&] { return rig_->allocate(0, size, kMain); });
  }
}

TEST_F(Misuse, AnUnknownDeviceIsRefused) {
  for (const std::size_t size : {std::size_t{0}, kKiB}) {
    expect_refused(DARN_INVALID_ARGUMENT, "no device 2: the fake backend has 2",
                   [&] { return rig_->allocate(2, size, kMain); });
    expect_refused(DARN_INVALID_ARGUMENT, "no device -1", [&] { return rig_->allocate(-1, size, kMain); });
  }
}

TEST_F(Misuse, SizeZeroAndNullAreHarmless) {
  EXPECT_EQ(must(rig_->allocate(1, 0, kMain)), 0U);
  EXPECT_TRUE(rig_->free(0).ok());
  EXPECT_TRUE(rig_->record_stream(0, 0, kMain).ok());
  EXPECT_EQ(rig_.second_gpu.calls(), 0U);
}

}  // namespace
}  // namespace darn::testing
