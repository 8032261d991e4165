#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <stdexcept>
#include <string>

#include "api/backends.hpp"
#include "replay/replay.hpp"

namespace nb = nanobind;
using namespace darn::core;

namespace {

template <typename T>
T unwrap(Result<T> result) {
  if (result.ok()) return std::move(*result);
  if (result.code() == DARN_INVALID_ARGUMENT) throw std::invalid_argument(result.message());
  throw std::runtime_error(result.message());
}

struct Replayed : ReplayReport {
  std::string backend;
};

// `backend` is as in the settings; "auto" falls back on the host.
Replayed replay_trace(const Trace& trace, const std::string& backend, const std::optional<std::string>& limit,
                      int passes) {
  Settings settings = unwrap(settings_from_environment());
  if (limit) settings.limit = unwrap(parse_amount(*limit));
  if (backend != "auto") settings = unwrap(parse_settings("backend:" + backend, settings));

  Result<std::unique_ptr<Allocator>> created = make_allocator(settings);
  if (!created.ok() && backend == "auto") {
    settings.backend = Backend::kHost;
    created = make_allocator(settings);
  }
  const std::unique_ptr<Allocator> allocator = unwrap(std::move(created));
  return {unwrap(replay(*allocator, trace, passes)), allocator->driver().name()};
}

}  // namespace

NB_MODULE(_replay, module) {
  module.attr("version") = DARN_VERSION;

  const nb::class_<Trace> trace_class(module, "Trace");
  nb::class_<Replayed>(module, "Replayed")
      .def_ro("backend", &Replayed::backend)
      .def_ro("peak_live_bytes", &Replayed::peak_live_bytes)
      .def_ro("peak_reserved_bytes", &Replayed::peak_reserved_bytes)
      .def_ro("driver_calls", &Replayed::driver_calls)
      .def_ro("seconds", &Replayed::seconds)
      .def_ro("driver_seconds", &Replayed::driver_seconds)
      .def_ro("device_waits", &Replayed::device_waits)
      .def_ro("out_of_memory", &Replayed::out_of_memory);

  module.def("parse_trace",
             [](const nb::bytes& text) { return unwrap(parse_trace({text.c_str(), text.size()})); });
  module.def("replay", replay_trace, nb::arg("trace"), nb::arg("backend"), nb::arg("limit").none(),
             nb::arg("passes"), nb::call_guard<nb::gil_scoped_release>());
}
