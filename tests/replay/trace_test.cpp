#include "replay/replay.hpp"
#include "support/rig.hpp"

namespace darn::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Gt;

ReplayReport play(const char* text, int passes = 1) {
  Rig rig;
  return must(replay(*rig, must(parse_trace(text)), passes));
}

TEST(Trace, ReadsTheSameHoweverItWasSaved) {
  for (const char* text :
       {"a 7 1000 0\na 8 1 3\nf 7\ns\n", "\uFEFFa 7 1000 0\r\na 8 1 3\r\nf 7\r\ns",
        "# darn trace 1\na 7 1000 0\na 8 1 3\nf 7\ns\n", "# darn trace 2 of 3\na 7 1000 0\na 8 1 3\nf 7\ns\n",
        "# note\n\uFEFFa 7 1000 0\na 8 1 3\n\uFEFF# more\nf 7\ns\n",
        "# note\n\n a\t7  1000 0 # x\nA 8 1 3\rF 7\ns\n\n"}) {
    const Trace trace = must(parse_trace(text));
    EXPECT_EQ(trace.events.size(), 4U);
    EXPECT_EQ(trace.streams, 2U);
    EXPECT_EQ(play(text).peak_live_bytes, 1536U);
  }
}

TEST(Trace, AMalformedLineIsNamedWithItsCause) {
  for (const auto& [text, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"s\nx 1", "line 2: 'x' is no event"},
           {"s\r\n\r\na 1 2", "line 3: the stream is missing"},
           {"a 1 -5 0", "the size '-5' is not a whole number"},
           {"a 1 1.5 0", "the size '1.5' is not a whole number"},
           {"a 1 99999999999999999999 0", "is too large"},
           {"a 1 2 0 extra", "unexpected 'extra'"},
           {"a 1 2 0\na 1 2 0", "line 2: block 1 is allocated while it is still live"},
           {"a 1 2 0\nf 1\nf 1", "line 3: block 1 is freed, but"},
           {"\x80\x1b[2J", R"('\x80\x1b[2J' is no event)"},
           {"# darn trace 2\nr 1 2", "version 2, from a newer darn"},
           {"# nothing\n", "the trace is empty"},
       }) {
    EXPECT_THAT(parse_trace(text).message(), HasSubstr(message));
  }
}

TEST(Replay, FreesWhatIsLeftAndKeepsTheCacheBetweenPasses) {
  const ReplayReport report = play("a 1 5000000 0\na 2 0 0\n", 3);
  EXPECT_EQ(report.peak_reserved_bytes, 6 * kMiB);
  EXPECT_THAT(report.driver_calls, ElementsAre(Gt(0), 0, 0));
}

TEST(Replay, StopsAtTheLineThatRunsOutOfMemory) {
  const ReplayReport report = play("a 1 512 0\na 2 18446744073709551615 0\n", 3);
  EXPECT_THAT(report.out_of_memory, HasSubstr("line 2: out of memory"));
  EXPECT_EQ(report.peak_live_bytes, 512U);
  EXPECT_EQ(report.driver_calls.size(), 1U);
}

}  // namespace
}  // namespace darn::testing
