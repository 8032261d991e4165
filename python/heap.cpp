// The process's heap, for Python. It uses only the library's exported functions.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "blocks.hpp"
#include "cupy.hpp"
#include "darn/darn.hpp"
#include "darn/private.h"
#include "gil.hpp"
#include "stacks.hpp"

namespace nb = nanobind;

namespace {

template <typename Call>
auto without_gil(Call call) {
  const WithoutGil released;
  return call();
}

// `ptr` and `size` are the names that CuPy reads.
class Block {
 public:
  Block(void* address, std::size_t size, darn_status (*deleter)(void*), nb::object kept = {})
      : address_(address), size_(size), deleter_(deleter), kept_(std::move(kept)) {}
  ~Block() { free(); }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(address_); }
  std::size_t size() const { return size_; }
  void free() { free_with_gil(deleter_, std::exchange(address_, nullptr)); }

 private:
  void* address_;
  std::size_t size_;
  darn_status (*deleter_)(void*);
  nb::object kept_;
};

Block* allocate(int device, std::size_t size, std::intptr_t stream, nb::object kept) {
  auto* const handle = reinterpret_cast<darn::Stream>(stream);  // NOLINT(performance-no-int-to-ptr)
  return new Block(without_gil([&] { return darn::Device(device).allocate(size, handle); }), size, darn_free,
                   std::move(kept));
}

Block* allocate_pinned(int device, std::size_t size) {
  return new Block(without_gil([&] { return darn::pinned::allocate(size, device); }), size, darn_free_pinned);
}

std::map<std::string, std::int64_t> summarize(const darn::Stats& stats) {
  return {{"live_bytes", stats.live_bytes.all.current},
          {"peak_live_bytes", stats.live_bytes.all.peak},
          {"pending_bytes", stats.active_bytes.all.current - stats.live_bytes.all.current},
          {"reserved_bytes", stats.reserved_bytes.all.current},
          {"peak_reserved_bytes", stats.reserved_bytes.all.peak},
          {"sleeping_bytes", stats.sleeping_bytes},
          {"views", stats.views},
          {"view_bytes", stats.view_bytes},
          {"driver_ns", stats.map_time.total_ns + stats.unmap_time.total_ns},
          {"stitches", stats.stitches},
          {"waits", stats.device_waits},
          {"failures", stats.out_of_memory}};
}

std::map<std::string, std::int64_t> device_stats(int device) {
  const darn::Stats stats = darn::Device(device).stats();
  auto figures = summarize(stats);
  const darn_usage usage = darn::Device(device).usage();
  figures.insert({{"stranded_bytes", usage.stranded_bytes},
                  {"idle_bytes", usage.idle_bytes},
                  {"pool_bytes", usage.pool_bytes},
                  {"outside_bytes", usage.outside_bytes},
                  {"overflow_bytes", stats.overflow_bytes.current},
                  {"peak_overflow_bytes", stats.overflow_bytes.peak},
                  {"overflow_used_bytes", stats.overflow_used_bytes}});
  return figures;
}

nb::dict describe(int device) {
  constexpr std::array kStrategies{"stitch", "segments", "bins", "none"};
  const darn::DeviceInfo info = without_gil([=] { return darn::Device(device).info(); });
  nb::dict facts;
  facts["name"] = info.name;
  facts["backend"] = info.backend;
  facts["strategy"] = kStrategies.at(info.strategy);
  facts["strategy_reason"] = info.strategy_reason;
  facts["total_bytes"] = info.total_bytes;
  facts["free_bytes"] = info.free_bytes;
  facts["limit_bytes"] = info.limit_bytes;
  return facts;
}

void trim() {
  for (int device = 0; device < darn::device_count(); ++device) darn::Device(device).trim();
  darn::pinned::trim();
}

// Ends the process with status 1 if the check has found a fault. It runs after Python, or a worker's target,
// has finished, so _Exit() skips none of the program's own code.
void fail_if_faulty() {
  if (darn::settings().at("check") != "on") return;  // it was switched off again
  const darn_status status = darn_verify();
  if (status == DARN_OK) return;
  std::fprintf(stderr, "darn: %s%s\n",
               status == DARN_CHECK_FAILED ? "" : "cannot finish the check: ", darn_last_error());
  std::fflush(nullptr);
  if (status == DARN_CHECK_FAILED) std::_Exit(1);
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const darn::Error& error) {
    const char* type = error.status() == DARN_OUT_OF_MEMORY ? "OutOfMemoryError" : "DarnError";
    PyErr_SetString(nb::module_::import_("darn._errors").attr(type).ptr(), error.what());
  }
}

}  // namespace

NB_MODULE(_heap, module) {
  nb::set_leak_warnings(false);  // arrays may outlive the interpreter
  nb::register_exception_translator(raise_in_python);
  const nb::call_guard<WithoutGil> no_gil;

  nb::class_<Block>(module, "Block")
      .def_prop_ro("ptr", &Block::address)
      .def_prop_ro("size", &Block::size)
      .def("free", &Block::free);

  darn::Stream any_stream = DARN_ANY_STREAM;
  module.attr("ANY_STREAM") = reinterpret_cast<std::intptr_t>(any_stream);
  module.attr("CURRENT_DEVICE") = DARN_CURRENT_DEVICE;
  module.def("allocate", allocate, nb::arg("device"), nb::arg("size"), nb::arg("stream"),
             nb::arg("kept").none());
  define_cupy_allocator(module);
  module.def("allocate_pinned", allocate_pinned);
  module.def("enable_peer_group", darn::enable_peer_group, no_gil);
  module.def("configure", darn::configure);
  module.def("settings", darn::settings);
  module.def("device_count", darn::device_count);
  module.def("describe", describe);
  module.def("stats", device_stats, no_gil);
  module.def("pinned_stats", [] { return summarize(darn::pinned::stats()); });
  module.def("trim", trim, no_gil);
  module.def("trim_device", [](int device) { darn::Device(device).trim(); }, no_gil);
  module.def("trim_pinned", darn::pinned::trim, no_gil);
  module.def("begin_plain", [] { darn::detail::check(darn_begin_plain()); }, no_gil);
  module.def("end_plain", [] { darn::detail::check(darn_end_plain()); });
  module.def("begin_tag", [](const char* name) { darn::detail::check(darn_begin_tag(name)); }, no_gil);
  module.def("end_tag", [] { darn::detail::check(darn_end_tag()); });
  module.def("sleep", darn::sleep, no_gil);
  module.def("wake", darn::wake, no_gil);
  module.def("verify", darn::verify, no_gil);
  module.def("fail_if_faulty", fail_if_faulty, no_gil);
  module.def("verify_at_exit", [] { Py_AtExit(fail_if_faulty); });
  module.def("write_callers", [](bool on) {
    nb::module_::import_("threading");  // it takes the thread that first imports it for the main one
    darn_private_set_caller_writer(on ? write_python_caller : nullptr);
  });
  module.def("write_stacks", [](bool on) { darn_set_stack_writer(on ? write_python_stack : nullptr); });
}
