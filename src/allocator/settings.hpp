#pragma once

#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/lock.hpp"
#include "base/machine.hpp"
#include "base/result.hpp"
#include "heap/view_cache.hpp"
#include "pools/strategy.hpp"

namespace darn::core {

enum class Backend : std::uint8_t { kAuto, kCuda, kHip, kHost };

// A number of bytes, or a fraction of a device's memory.
struct Amount {
  std::size_t bytes = 0;
  double fraction = 0;

  std::size_t of(std::size_t total) const {
    return bytes + static_cast<std::size_t>(std::llround(fraction * static_cast<double>(total)));
  }
  friend bool operator==(const Amount&, const Amount&) = default;
};

// Which requests get plain segments although their pool has a heap.
struct PlainRule {
  bool blocks = false;  // all of them
  bool graphs = false;  // those of a capture's route

  friend bool operator==(const PlainRule&, const PlainRule&) = default;
};

struct Settings {
  Backend backend = Backend::kAuto;
  std::optional<darn_strategy> strategy;  // if empty, the device decides
  Bins bins;
  Amount limit{.fraction = 1};
  Amount headroom;
  Amount overflow;
  bool least_memory = false;
  bool hand_over = true;
  std::size_t pending_budget = 256 * kMiB;
  bool peer_groups = false;
  PlainRule plain;
  bool tap = true;

  bool check = false;
  std::size_t check_quarantine = kGiB;
  std::size_t journal_limit = kGiB;
  bool nvtx = false;
  bool log_events = false;
  bool log_growth = false;
  std::size_t log_growth_step = 128 * kMiB;

  Amount pinned_idle_limit{.fraction = 0.25};  // of the host's memory
  bool pinned_zero_fill = false;
  bool pin_cpu_tensors = false;  // for adapters to act on

  // No key sets these; tests and replays do.
  bool names_callers = true;
  ViewLimits view_limits;
  std::function<HostMemory()> read_host_memory = [] { return host_memory(); };
  std::size_t ranks = local_ranks();
  Clock::duration overflow_patience = std::chrono::minutes(1);
  std::chrono::milliseconds import_patience = std::chrono::seconds(20);
  Clock::duration neighbour_patience = std::chrono::seconds(3);
  Clock::duration hand_over_allowance = std::chrono::milliseconds(25);
  Clock::duration pending_patience = std::chrono::milliseconds(25);
};

// "512MiB", "1.5 G", "4096" or "80%". Every unit is a power of 1024.
Result<Amount> parse_amount(std::string_view text);

// The same, or "off" for nothing.
Result<Amount> parse_overflow(std::string_view text);

// Applies "key:value,key:value" on top of `settings`.
Result<Settings> parse_settings(std::string_view text, Settings settings);
bool names_key(std::string_view text, std::string_view name);

// Tells the user of each `limit`, `headroom` or `overflow` in `text` that can only be a number without its
// unit.
void warn_of_forgotten_units(std::string_view text);

// Every key and its value, as parse_settings() reads them.
std::vector<std::pair<std::string, std::string>> print_settings(const Settings& settings);

// The defaults, with DARN_CONFIG applied. The first call warns of forgotten units.
Result<Settings> settings_from_environment();

}  // namespace darn::core
