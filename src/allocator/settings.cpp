#include "allocator/settings.hpp"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "base/system.hpp"
#include "base/text.hpp"

namespace darn::core {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (c == to[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

template <typename T>
using Choices = std::vector<std::pair<std::string_view, T>>;  // a value's first name is the one printed

template <typename T>
Result<T> choose(std::string_view text, const Choices<T>& choices) {
  const std::string word = to_lower(text);
  std::string valid;
  for (const auto& [name, value] : choices) {
    if (name == word) return value;
    valid += concat(valid.empty() ? "" : ", ", name);
  }
  const auto distance = [&](const auto& choice) { return edit_distance(word, choice.first); };
  const auto nearest = std::ranges::min(choices, {}, distance);
  const bool close = distance(nearest) <= nearest.first.size() / 2;
  return Status(DARN_INVALID_ARGUMENT, concat(quote(text), " is not one of ", valid,
                                              close ? concat("; did you mean '", nearest.first, "'?") : ""));
}

Result<std::size_t> parse_bytes(std::string_view text) {
  DARN_LET(amount, parse_amount(text));
  if (amount.fraction == 0) return amount.bytes;
  return Status(DARN_INVALID_ARGUMENT,
                concat(quote(text), " must be a size such as 512MiB, not a percentage"));
}

std::string print_bytes(std::size_t bytes) {
  for (const auto& [unit, name] : {std::pair{kGiB, "GiB"}, {kMiB, "MiB"}, {kKiB, "KiB"}}) {
    if (bytes > 0 && bytes % unit == 0) return concat(bytes / unit, name);
  }
  return concat(bytes);
}

std::string print_amount(Amount amount) {
  return amount.fraction > 0 ? concat(amount.fraction * 100, "%") : print_bytes(amount.bytes);
}

struct Key {
  std::function<Status(Settings&, std::string_view)> set;
  std::function<std::string(const Settings&)> print;
};

// `field` leads from the settings to the value, as a pointer to a member does.
template <typename Field, typename Parse, typename Print>
Key key(Field field, const Parse& parse, const Print& print) {
  const auto set = [=](Settings& settings, std::string_view text) {
    auto value = parse(text);
    if (value.ok()) std::invoke(field, settings) = *value;
    return value.take_status();
  };
  return {set, [=](const Settings& settings) { return print(std::invoke(field, settings)); }};
}

template <typename Field, typename T = std::remove_cvref_t<std::invoke_result_t<Field, Settings&>>>
Key one_of(Field field, const std::type_identity_t<Choices<T>>& choices) {
  const auto name = [=](T value) {
    return std::string(std::ranges::find(choices, value, &Choices<T>::value_type::second)->first);
  };
  return key(field, [=](std::string_view text) { return choose(text, choices); }, name);
}

template <typename Field>
Key flag(Field field) {
  return one_of(field, {{"on", true},
                        {"off", false},
                        {"true", true},
                        {"false", false},
                        {"yes", true},
                        {"no", false},
                        {"1", true},
                        {"0", false}});
}

auto of_plain(bool PlainRule::* member) {
  return [member](auto& settings) -> auto& { return settings.plain.*member; };
}

auto of_bins(std::size_t Bins::* member) {
  return [member](auto& settings) -> auto& { return settings.bins.*member; };
}

template <typename Field>
Key count(Field field, std::size_t least, std::size_t most) {
  const auto parse = [=](std::string_view text) -> Result<std::size_t> {
    std::size_t number = 0;
    const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
    if (error == std::errc() && rest == text.end() && least <= number && number <= most) return number;
    return Status(DARN_INVALID_ARGUMENT,
                  concat(quote(text), " is not a whole number from ", least, " to ", most));
  };
  return key(field, parse, concat<std::size_t>);
}

template <typename Field>
Key size(Field field) {
  return key(field, parse_bytes, print_bytes);
}

Key amount(Amount Settings::* member) { return key(member, parse_amount, print_amount); }

Choices<Key> keys() {
  return {
      {"backend", one_of(&Settings::backend, {{"auto", Backend::kAuto},
                                              {"cuda", Backend::kCuda},
                                              {"hip", Backend::kHip},
                                              {"host", Backend::kHost}})},
      {"strategy", one_of(&Settings::strategy, {{"stitch", DARN_STRATEGY_STITCH},
                                                {"segments", DARN_STRATEGY_SEGMENTS},
                                                {"bins", DARN_STRATEGY_BINS},
                                                {"none", DARN_STRATEGY_NONE},
                                                {"thc", DARN_STRATEGY_SEGMENTS},
                                                {"cub", DARN_STRATEGY_BINS},
                                                {"auto", std::nullopt}})},
      {"limit", amount(&Settings::limit)},
      {"headroom", amount(&Settings::headroom)},
      {"overflow", key(&Settings::overflow, parse_overflow, print_amount)},
      {"least_memory", flag(&Settings::least_memory)},
      {"hand_over", flag(&Settings::hand_over)},
      {"pending_budget", size(&Settings::pending_budget)},
      {"peer_groups", flag(&Settings::peer_groups)},
      {"plain_blocks", flag(of_plain(&PlainRule::blocks))},
      {"plain_graphs", flag(of_plain(&PlainRule::graphs))},
      {"tap", flag(&Settings::tap)},
      {"bin_growth", count(of_bins(&Bins::growth), 2, 1024)},
      {"min_bin", count(of_bins(&Bins::smallest), 0, 48)},
      {"max_bin", count(of_bins(&Bins::largest), 0, 48)},
      {"bin_cache_limit", size(of_bins(&Bins::most_cached))},
      {"check", flag(&Settings::check)},
      {"check_quarantine", size(&Settings::check_quarantine)},
      {"journal_limit", size(&Settings::journal_limit)},
      {"nvtx", flag(&Settings::nvtx)},
      {"log_events", flag(&Settings::log_events)},
      {"log_growth", flag(&Settings::log_growth)},
      {"log_growth_step", size(&Settings::log_growth_step)},
      {"pinned_idle_limit", amount(&Settings::pinned_idle_limit)},
      {"pinned_zero_fill", flag(&Settings::pinned_zero_fill)},
      {"pin_cpu_tensors", flag(&Settings::pin_cpu_tensors)},
  };
}

constexpr std::string_view kDigits = "0123456789";

bool is_comma_in_number(std::string_view text, std::size_t at) {
  return at > 0 && at < text.size() && text[at] == ',' && kDigits.find(text[at - 1]) != kDigits.npos &&
         text.find_first_of(kDigits, at) == at + 1;
}

// What is wrong with a size such as "1,5G" or "1,024MiB".
std::string explain_comma(std::string_view text, std::size_t comma) {
  std::string pointed(text);
  pointed[comma] = '.';
  std::string joined(text);
  std::erase(joined, ',');
  const std::size_t digits = std::min(text.find_first_not_of(kDigits, comma + 1), text.size()) - comma - 1;
  if (digits != 3 || text.starts_with("0,")) return concat(" has a decimal comma; write ", quote(pointed));
  if (joined.size() + 1 < text.size())
    return concat(" has commas between its thousands; write ", quote(joined));
  return concat(" has a decimal comma or a comma after its thousands; write ", quote(pointed), " or ",
                quote(joined));
}

// The first "key:value" of `text`. It ends at a comma, a semicolon or a newline, or at the space before the
// next key, as in "limit:80% check:on". No key starts with a digit, so a comma inside a number ends nothing.
std::string_view first_item(std::string_view text) {
  constexpr std::string_view kSpaces = " \t";
  constexpr std::string_view kSeparators = ",;\n";
  std::size_t end = text.find_first_of(kSeparators);
  while (is_comma_in_number(text, end)) end = text.find_first_of(kSeparators, end + 1);
  const std::string_view item = text.substr(0, end);
  const std::size_t own = item.find_first_of(":=");
  const std::size_t next = own == item.npos ? own : item.find_first_of(":=", own + 1);
  if (next == item.npos) return item;
  const std::size_t space = item.find_last_of(kSpaces, item.find_last_not_of(kSpaces, next - 1));
  return space != item.npos && space > own ? item.substr(0, space) : item;
}

std::vector<std::string> split_items(std::string_view typed) {
  std::string unquoted(typed);
  // An environment file keeps the quotes that a shell would remove.
  std::erase_if(unquoted, [](char letter) { return letter == '"' || letter == '\''; });
  std::vector<std::string> items;
  for (std::string_view text = unquoted; !text.empty();) {
    const std::string_view raw = first_item(text);
    text.remove_prefix(std::min(text.size(), raw.size() + 1));
    const std::string_view item = trim_spaces(without_byte_order_mark(trim_spaces(raw)));
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

std::string_view key_name(std::string_view item) {
  return trim_spaces(item.substr(0, item.find_first_of(":=")));
}

std::string_view value_of(std::string_view item) {
  const std::size_t separator = item.find_first_of(":=");
  return separator == std::string_view::npos ? "" : trim_spaces(item.substr(separator + 1));
}

Status apply(Settings& settings, std::string_view item) {
  DARN_LET(found, choose(key_name(item), keys()));
  const std::string_view value = value_of(item);
  if (value.empty()) return {DARN_INVALID_ARGUMENT, "it has no value; write key:value"};
  return found.set(settings, value);
}

}  // namespace

Result<Amount> parse_amount(std::string_view text) {
  const auto invalid = [text](std::string_view why) {
    return Status(DARN_INVALID_ARGUMENT, concat(quote(text), why));
  };
  constexpr std::string_view kNotASize = " is not a size; write one such as 512MiB, 2G or 80%";
  const std::string lower = to_lower(trim_spaces(text));
  if (const std::size_t comma = lower.find(','); is_comma_in_number(lower, comma))
    return invalid(explain_comma(trim_spaces(text), comma));
  double number = 0;
  const char* end = lower.data() + lower.size();
  const auto [rest, error] = std::from_chars(lower.data(), end, number);
  if (error != std::errc() || !(number >= 0)) return invalid(kNotASize);
  const std::string_view unit = trim_spaces({rest, end});

  if (unit == "%") {
    if (number > 100) return invalid(" is more than 100%");
    return Amount{.fraction = number / 100};
  }
  if (unit.empty() || unit == "b") {
    if (number != std::floor(number))
      return invalid(" is not a whole number of bytes; add a unit such as GiB or %");
  } else {
    const std::size_t power = std::string_view("kmgt").find(unit.front());
    const std::string_view suffix = unit.substr(1);
    if (power == std::string_view::npos ||
        !(suffix.empty() || suffix == "b" || suffix == "i" || suffix == "ib")) {
      return invalid(kNotASize);
    }
    number = std::ldexp(number, 10 * static_cast<int>(power + 1));
  }
  if (number > static_cast<double>(kMaxRequest)) return invalid(" is larger than any device");
  if (number > 0 && number < kKiB)
    return invalid(unit.empty() ? " is under 1 KiB; add a unit such as GiB or %" : " is under 1 KiB");
  return Amount{.bytes = static_cast<std::size_t>(number)};
}

Result<Amount> parse_overflow(std::string_view text) {
  const std::string word = to_lower(trim_spaces(text));
  return word == "off" || word == "false" || word == "no" ? Amount{} : parse_amount(text);
}

Result<Settings> parse_settings(std::string_view text, Settings settings) {
  for (const std::string_view item : split_items(text)) {
    if (const Status status = apply(settings, item); !status.ok()) {
      return Status(status.code(), concat("bad setting ", quote(item), ": ", status.message()));
    }
  }
  if (settings.bins.smallest <= settings.bins.largest) return settings;
  return Status(DARN_INVALID_ARGUMENT,
                concat("min_bin, ", settings.bins.smallest, ", is above max_bin, ", settings.bins.largest));
}

// A limit, a headroom or an overflow of less than half the smallest page means nothing as a number of bytes.
void warn_of_forgotten_units(std::string_view text) {
  constexpr std::size_t kLargestCard = 512 * kGiB;
  for (const std::string_view item : split_items(text)) {
    const std::string name = to_lower(key_name(item));
    const std::string_view value = value_of(item);
    if ((name != "limit" && name != "headroom" && name != "overflow") ||
        value.find_first_not_of("0123456789.") != value.npos)
      continue;
    const Result<Amount> amount = parse_amount(value);
    if (!amount.ok() || amount->bytes == 0 || amount->bytes >= kMiB) continue;
    tell_user(concat("the setting ", quote(item), " has no unit, so it means ", amount->bytes,
                     " bytes; did you mean ", name, ":", amount->bytes,
                     amount->bytes * kMiB <= kLargestCard ? "MiB?" : "KiB?"));
  }
}

bool names_key(std::string_view text, std::string_view name) {
  return std::ranges::any_of(split_items(text),
                             [&](const auto& item) { return to_lower(key_name(item)) == name; });
}

std::vector<std::pair<std::string, std::string>> print_settings(const Settings& settings) {
  std::vector<std::pair<std::string, std::string>> printed;
  for (const auto& [name, key] : keys()) printed.emplace_back(name, key.print(settings));
  return printed;
}

Result<Settings> settings_from_environment() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string_view(value == nullptr ? "" : value);
  };
  const std::string_view text = variable("DARN_CONFIG");
  Result<Settings> settings = parse_settings(text, {});
  if (!settings.ok()) return Status(settings.code(), concat("DARN_CONFIG: ", settings.message()));
  // `darn run` passes on the text that it has warned of, so that no process of the job repeats the warning.
  static std::atomic<bool> has_warned{false};
  if (!has_warned.exchange(true) && text != variable("DARN_CONFIG_SEEN")) warn_of_forgotten_units(text);
  return settings;
}

}  // namespace darn::core
