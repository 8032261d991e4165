#include "fuzz/fuzz.hpp"
#include "replay/replay.hpp"
#include "support/rig.hpp"

void darn::testing::try_input(std::string_view input) {
  Result<Trace> trace = parse_trace(input);
  if (!trace.ok()) return check_refusal(trace.take_status());

  std::string from_windows;
  for (const char letter : input) from_windows += letter == '\n' ? "\t\r\n" : std::string(1, letter);
  DARN_CHECK(must(parse_trace(from_windows)).events.size() == trace->events.size());
  {
    Rig rig(impatient(), {.capacity = 256 * kMiB});
    const ReplayReport report = must(replay(*rig, *trace, 2));
    DARN_CHECK(report.peak_live_bytes <= report.peak_reserved_bytes);
  }
  DARN_CHECK(!::testing::Test::HasFailure());
}
