#include "allocator/settings.hpp"

#include "base/text.hpp"
#include "fuzz/fuzz.hpp"

void darn::testing::try_input(std::string_view input) {
  using namespace core;
  Result<Settings> settings = parse_settings(input, {});
  DARN_CHECK(parse_settings(concat(" ", to_lower(input), "\r\n"), {}).ok() == settings.ok());
  if (!settings.ok()) return check_refusal(settings.take_status());

  std::string printed;
  for (const auto& [key, value] : print_settings(*settings)) printed += concat(key, ":", value, ",");
  const Result<Settings> again = parse_settings(printed, {});
  DARN_CHECK(again.ok() && print_settings(*again) == print_settings(*settings));
  DARN_CHECK(settings->limit.of(kGiB) <= kMaxRequest && settings->headroom.of(kGiB) <= kMaxRequest);
}
