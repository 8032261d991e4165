#include "support/rig.hpp"

namespace darn::testing {
namespace {

TEST(Settings, AreReadAsPeopleTypeThem) {
  const Settings settings =
      must(parse_settings(" Strategy = SEGMENTS ,limit: 80 %,hand_over:0,pending_budget=1.5 gb, ", {}));
  EXPECT_EQ(settings.strategy, DARN_STRATEGY_SEGMENTS);
  EXPECT_EQ(settings.limit.of(1000), 800U);
  EXPECT_FALSE(settings.hand_over);
  EXPECT_EQ(settings.pending_budget, 1536 * kMiB);
}

TEST(Settings, QuotesAndSeparatorsMakeNoDifference) {
  const auto clean = print_settings(must(parse_settings("limit:2G,strategy:bins", {})));
  for (const char* text :
       {R"("limit:2G","strategy:bins")", "limit:2 G strategy : bins", "\uFEFFlimit:2G;strategy:bins",
        " \uFEFF\"limit:2G\", \uFEFF strategy:bins", "'limit=2G\r\nstrategy=\"bins\"'"}) {
    EXPECT_EQ(print_settings(must(parse_settings(text, {}))), clean) << text;
  }
}

TEST(Settings, EveryUnitIsAPowerOf1024) {
  for (const char* text : {"2G", "2gb", "2Gi", "2 GiB", "2048M", "2097152k", "2147483648", "2147483648B"}) {
    EXPECT_EQ(must(parse_amount(text)).bytes, 2 * kGiB) << text;
  }
}

TEST(Settings, AMistakeIsNamedWithTheNearestRightWord) {
  for (const auto& [text, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"limt:1G", "did you mean 'limit'?"},
           {"strategy:segmnts", "did you mean 'segments'?"},
           {"strategy:cnmem", "'cnmem' is not one of stitch, segments"},
           {"hand_over", "'hand_over': it has no value"},
           {"limit:-1G", "'-1G' is not a size"},
           {"limit:nan", "'nan' is not a size"},
           {"limit:5X", "'5X' is not a size"},
           {"limit:0.8", "add a unit"},
           {"headroom:10", "'10' is under 1 KiB; add a unit"},
           {"pending_budget:256", "add a unit"},
           {"limit:1,5G,check:on", "'limit:1,5G': '1,5G' has a decimal comma; write '1.5G'"},
           {"headroom:0,125G", "has a decimal comma; write '0.125G'"},
           {"limit:80,5%", "write '80.5%'"},
           {"limit:1,024MiB", "write '1.024MiB' or '1024MiB'"},
           {"limit:1,000,000K", "between its thousands; write '1000000K'"},
           {"limit:120%", "more than 100%"},
           {"limit:1e30G", "larger than any device"},
           {"pending_budget:5%", "not a percentage"},
       }) {
    EXPECT_THAT(parse_settings(text, {}).message(), HasSubstr(message));
  }
}

std::string warnings_of(const char* text) {
  ::testing::internal::CaptureStderr();
  warn_of_forgotten_units(text);
  return ::testing::internal::GetCapturedStderr();
}

TEST(Settings, ABareNumberThatCannotBeBytesGetsAWarningWithTheLikelyUnit) {
  EXPECT_THAT(warnings_of("check:on, Headroom = 2048"), HasSubstr("did you mean headroom:2048MiB?"));
  EXPECT_THAT(warnings_of("limit:81920"), HasSubstr("81920 bytes; did you mean limit:81920MiB?"));
  EXPECT_THAT(warnings_of("headroom:1000000"), HasSubstr("did you mean headroom:1000000KiB?"));
  for (const char* text : {"headroom:0", "headroom:2048B", "limit:2147483648", "limit:2G", "limit",
                           "limit:1%", "log_growth_step:2048"})
    EXPECT_EQ(warnings_of(text), "") << text;
}

TEST(Settings, AFractionThatWasWorkedOutFromBytesGivesThoseBytes) {
  constexpr std::size_t kTotal = 85'017'493'504;
  for (std::size_t bytes = kGranule; bytes < kGiB; bytes += kGranule)
    ASSERT_EQ(Amount{.fraction = static_cast<double>(bytes) / kTotal}.of(kTotal), bytes);
}

}  // namespace
}  // namespace darn::testing
