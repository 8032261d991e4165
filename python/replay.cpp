#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <stdexcept>
#include <string>

#include "api/backends.hpp"
#include "driver/host/host_driver.hpp"
#include "replay/replay.hpp"

namespace nb = nanobind;
using namespace darn::core;

namespace {

void check(const Status& status) {
  if (status.code() == DARN_INVALID_ARGUMENT) throw std::invalid_argument(status.message());
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T unwrap(Result<T> result) {
  check(result.take_status());
  return std::move(*result);
}

// Each is the letter of its line, a slot, a stream and a size.
auto list_events(const Trace& trace) {
  std::vector<std::tuple<char, std::uint32_t, std::uint32_t, std::size_t>> events;
  events.reserve(trace.events.size());
  for (const Trace::Event& event : trace.events) {
    events.emplace_back("afs"[static_cast<std::size_t>(event.action)], event.slot, event.stream, event.size);
  }
  return events;
}

struct Replayed : ReplayReport {
  std::string backend;
  std::optional<HostCalls> host_calls;  // over all passes
};

// A replay touches no page, so on the host backend its overflow takes none of the machine's memory.
Result<std::unique_ptr<Allocator>> make_for_replay(Settings settings) {
  settings.names_callers = false;
  if (settings.backend == Backend::kHost)
    settings.read_host_memory = [] { return HostMemory{.total = kMaxRequest, .lockable = kMaxRequest}; };
  return make_allocator(settings);
}

Replayed replay_with(Settings settings, const Trace& trace, int passes) {
  Result<std::unique_ptr<Allocator>> created = make_for_replay(settings);
  if (!created.ok() && settings.backend == Backend::kAuto) {
    settings.backend = Backend::kHost;
    created = make_for_replay(settings);
  }
  const std::unique_ptr<Allocator> allocator = unwrap(std::move(created));
  ReplayReport report = unwrap(replay(*allocator, trace, passes));
  return {std::move(report), allocator->driver().name(), host_calls(*unwrap(allocator->device(0))->driver)};
}

// A `backend` of "auto" leaves the choice to the settings.
Replayed replay_trace(const Trace& trace, const std::string& backend, const std::optional<std::string>& limit,
                      int passes, const std::optional<std::string>& overflow) {
  Settings settings = unwrap(settings_from_environment());
  settings.check = false;  // it would touch every page, and a trace has no bugs to find
  if (limit) settings.limit = unwrap(parse_amount(*limit));
  if (limit) warn_of_forgotten_units("limit:" + *limit);
  if (overflow) settings.overflow = unwrap(parse_overflow(*overflow));
  if (overflow) warn_of_forgotten_units("overflow:" + *overflow);
  if (backend != "auto") settings = unwrap(parse_settings("backend:" + backend, settings));
  return replay_with(settings, trace, passes);
}

}  // namespace

NB_MODULE(_replay, module) {
  module.attr("version") = DARN_VERSION;

  nb::class_<Trace>(module, "Trace").def("events", list_events);
  nb::class_<HostCalls>(module, "HostCalls")
      .def_ro("pages_created", &HostCalls::pages_created)
      .def_ro("pages_mapped", &HostCalls::pages_mapped)
      .def_ro("pages_unmapped", &HostCalls::pages_unmapped)
      .def_ro("pages_released", &HostCalls::pages_released)
      .def_ro("segments_allocated", &HostCalls::segments_allocated)
      .def_ro("segments_freed", &HostCalls::segments_freed);
  nb::class_<Replayed>(module, "Replayed")
      .def_ro("backend", &Replayed::backend)
      .def_ro("peak_live_bytes", &Replayed::peak_live_bytes)
      .def_ro("peak_reserved_bytes", &Replayed::peak_reserved_bytes)
      .def_ro("peak_overflow_bytes", &Replayed::peak_overflow_bytes)
      .def_ro("driver_calls", &Replayed::driver_calls)
      .def_ro("seconds", &Replayed::seconds)
      .def_ro("driver_seconds", &Replayed::driver_seconds)
      .def_ro("host_calls", &Replayed::host_calls)
      .def_ro("device_waits", &Replayed::device_waits)
      .def_ro("out_of_memory", &Replayed::out_of_memory);

  module.def("parse_trace",
             [](const nb::bytes& text) { return unwrap(parse_trace({text.c_str(), text.size()})); });
  module.def(
      "replay_by_default",
      [](const Trace& trace) { return replay_with({.backend = Backend::kHost}, trace, 1); },
      nb::call_guard<nb::gil_scoped_release>());
  module.def("replay", replay_trace, nb::arg("trace"), nb::arg("backend"), nb::arg("limit").none(),
             nb::arg("passes"), nb::arg("overflow") = nb::none(), nb::call_guard<nb::gil_scoped_release>());
}
