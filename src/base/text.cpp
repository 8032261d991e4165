#include "base/text.hpp"

#include <iomanip>

namespace darn::core {

std::string format_bytes(std::size_t bytes) {
  if (bytes <= kKiB) return concat(bytes, " bytes");
  const auto in = [bytes](std::size_t unit, const char* name) {
    return concat(std::fixed, std::setprecision(2), static_cast<double>(bytes) / static_cast<double>(unit),
                  name);
  };
  if (bytes <= kMiB) return in(kKiB, " KiB");
  if (bytes <= kGiB) return in(kMiB, " MiB");
  return in(kGiB, " GiB");
}

std::string format_address(Address address) { return concat("0x", std::hex, address); }

std::string quote(std::string_view text) {
  constexpr std::size_t kShown = 60;
  std::string out = "'";
  for (const char c : text.substr(0, kShown)) {
    if (c >= ' ' && c <= '~') {
      out += c;
    } else {
      out +=
          concat("\\x", std::hex, std::setw(2), std::setfill('0'), unsigned{static_cast<unsigned char>(c)});
    }
  }
  return out + (text.size() > kShown ? "...'" : "'");
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

std::string_view trim_spaces(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) - first + 1);
}

std::string to_lower(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return out;
}

}  // namespace darn::core
