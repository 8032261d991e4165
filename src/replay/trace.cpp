#include "replay/trace.hpp"

#include <charconv>
#include <unordered_map>

#include "base/text.hpp"

namespace darn::core {
namespace {

constexpr std::size_t kMostStreams = 65536;

Status malformed(std::string message) { return {DARN_INVALID_ARGUMENT, std::move(message)}; }

std::string_view next_word(std::string_view& line) {
  line = trim_spaces(line);
  const std::string_view word = line.substr(0, line.find_first_of(" \t"));
  line.remove_prefix(word.size());
  return word;
}

Result<std::uint64_t> next_number(std::string_view& line, const char* name) {
  const std::string_view word = next_word(line);
  if (word.empty()) return malformed(concat("the ", name, " is missing"));
  std::uint64_t number = 0;
  const auto [rest, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error == std::errc::result_out_of_range)
    return malformed(concat("the ", name, " ", quote(word), " is too large"));
  if (error != std::errc() || rest != word.data() + word.size()) {
    return malformed(concat("the ", name, " ", quote(word), " is not a whole number of 0 or more"));
  }
  return number;
}

// A trace that does not begin with "# darn trace N" has version 1.
Status check_version(std::string_view comment) {
  if (next_word(comment) != "darn" || next_word(comment) != "trace") return {};
  const Result<std::uint64_t> version = next_number(comment, "version");
  if (!version.ok() || *version <= 1 || !trim_spaces(comment).empty()) return {};
  return malformed(concat("the trace has version ", *version, ", from a newer darn; upgrade this one"));
}

class Reader {
 public:
  Status read_line(std::string_view line, std::size_t number) {
    const std::string_view word = next_word(line);
    Trace::Event event{.line = number};
    if (word == "a" || word == "A") {
      DARN_TRY(read_allocation(line, event));
    } else if (word == "f" || word == "F") {
      DARN_TRY(read_free(line, event));
    } else if (word != "s" && word != "S") {
      return malformed(concat(quote(word), " is no event; expected 'a ID BYTES STREAM', 'f ID' or 's'"));
    }
    if (const std::string_view extra = trim_spaces(line); !extra.empty()) {
      return malformed(concat("unexpected ", quote(extra), " after the event"));
    }
    trace_.events.push_back(event);
    return {};
  }

  Trace finish() {
    trace_.streams = streams_.size();
    return std::move(trace_);
  }

 private:
  Status read_allocation(std::string_view& line, Trace::Event& event) {
    DARN_LET(id, next_number(line, "id"));
    DARN_LET(size, next_number(line, "size"));
    DARN_LET(stream, next_number(line, "stream"));
    if (live_.contains(id)) return malformed(concat("block ", id, " is allocated while it is still live"));
    if (spare_slots_.empty()) spare_slots_.push_back(static_cast<std::uint32_t>(trace_.slots++));
    event.action = Trace::Action::kAllocate;
    event.slot = live_[id] = spare_slots_.back();
    spare_slots_.pop_back();
    event.size = size;
    event.stream = streams_.try_emplace(stream, streams_.size()).first->second;
    if (streams_.size() > kMostStreams)
      return malformed(concat("a trace may use at most ", kMostStreams, " streams"));
    return {};
  }

  Status read_free(std::string_view& line, Trace::Event& event) {
    DARN_LET(id, next_number(line, "id"));
    const auto entry = live_.extract(id);
    if (entry.empty())
      return malformed(concat("block ", id, " is freed, but it was never allocated or already freed"));
    event.action = Trace::Action::kFree;
    event.slot = spare_slots_.emplace_back(entry.mapped());
    return {};
  }

  Trace trace_;
  std::unordered_map<std::uint64_t, std::uint32_t> live_;
  std::unordered_map<std::uint64_t, std::uint32_t> streams_;
  std::vector<std::uint32_t> spare_slots_;
};

}  // namespace

Result<Trace> parse_trace(std::string_view text) {
  Reader reader;
  for (std::size_t number = 1; !text.empty(); ++number) {
    text = without_byte_order_mark(text);
    const std::string_view raw = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(raw.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
    if (number == 1 && raw.starts_with('#')) DARN_TRY(check_version(raw.substr(1)));
    const std::string_view line = trim_spaces(raw.substr(0, raw.find('#')));
    if (line.empty()) continue;
    if (const Status status = reader.read_line(line, number); !status.ok()) {
      return malformed(concat("line ", number, ": ", status.message()));
    }
  }
  Trace trace = reader.finish();
  if (trace.events.empty()) return malformed("the trace is empty: it has no events");
  return trace;
}

}  // namespace darn::core
