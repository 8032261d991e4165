// The stack writer of `darn run --report`, which also names a request's module and its autograd node.
//
// In a backward pass, a stack has the frames that run inside the node, then "[autograd: NODE]", and then the
// stack of the forward call that made the node.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <atomic>
#include <cstdio>
#include <deque>
#include <exception>
#include <map>
#include <ranges>
#include <vector>

#include "darn/private.h"
#include "modules.hpp"
#include "stacks.hpp"

#if PY_VERSION_HEX < 0x030B0000
#include <frameobject.h>
#elif PY_VERSION_HEX < 0x030C0000
#include <internal/pycore_frame.h>
#endif

namespace nb = nanobind;
using darn::torch::Activity;
using darn::torch::Origin;

namespace {

// Before Python 3.12, the only public way to a variable copies them all, which would keep tensors alive.
nb::object self_of(const Frame& frame) {
#if PY_VERSION_HEX >= 0x030C0000
  static PyObject* const name = PyUnicode_InternFromString("self");
  nb::object self = nb::steal(PyFrame_GetVar(frame.get(), name));
  if (!self.is_valid()) PyErr_Clear();
  return self;
#else
#if PY_VERSION_HEX >= 0x030B0000
  PyObject* const* variables = frame.get()->f_frame->localsplus;
#else
  PyObject* const* variables = frame.get()->f_localsplus;
#endif
  PyObject* first = frame.code()->co_argcount > 0 ? variables[0] : nullptr;
  return nb::borrow(first != nullptr && PyCell_Check(first) ? PyCell_GET(first) : first);
#endif
}

int instruction_of(const Frame& frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(frame.get());
#else
  return frame.get()->f_lasti;
#endif
}

bool is_named(const Frame& frame, const char* function) {
  return PyUnicode_CompareWithASCIIString(frame.code()->co_name, function) == 0;
}

// A job repeats its stacks in every step, so each is put into words once. It needs the GIL, and refers only
// to elements that never move, since Python may run finalizers or other threads at any of its allocations.
class Origins {
 public:
  Origins(nb::handle torch, const darn::torch::Operators& operators) : modules_(torch, operators) {}
  const Modules& modules() const { return modules_; }

  Origin find(const Activity& activity, bool allocates) {
    std::vector<Frame> frames;
    frames.reserve(kUsualDepth);
    for (Frame frame = Frame::innermost(); frame; frame = frames.back().caller()) {
      // A CPU's backward pass runs on the thread that began it, where a GPU's has no such frames.
      if (activity.node != nullptr && is_named(frame, "_engine_run_backward")) break;
      frames.push_back(std::move(frame));
    }
    const Origin forward = activity.node != nullptr ? activity.forward : Origin{};
    Origin origin{number_of(frames, activity.node, forward.stack), 0};
    for (const auto [depth, computes] : stacks_[origin.stack].methods | std::views::reverse) {
      if (const nb::object self = self_of(frames[depth]); modules_.is_module(self))
        origin.module = modules_.number_of(self, origin.module, allocates && computes);
    }
    if (origin.module == 0) origin.module = forward.module;
    return origin;
  }

  void write(std::uint32_t stack, StackText& text) const {
    for (; stack != 0; stack = stacks_[stack].forward) {
      for (const std::string* line : stacks_[stack].lines) {
        if (!text.add(*line)) return;
      }
      if (!text.add(stacks_[stack].node_line)) return;
    }
  }

 private:
  static constexpr std::size_t kUsualDepth = 128;

  using Place = std::pair<PyCodeObject*, std::intptr_t>;  // and an instruction in that code

  // A frame whose `self` may be a module. `_apply` is the one that moves a module, and does not compute.
  struct Method {
    std::size_t depth;
    bool computes;
  };
  struct Stack {
    std::vector<const std::string*> lines;  // innermost first, as `methods` are
    std::vector<Method> methods;
    std::string node_line;
    std::uint32_t forward = 0;
  };

  static Place place_of(const Frame& frame) { return {frame.code(), instruction_of(frame)}; }

  std::uint32_t number_of(const std::vector<Frame>& frames, const char* node, std::uint32_t forward) {
    std::string key = node != nullptr ? std::to_string(forward) + " " + node : "";
    key.reserve(key.size() + 1 + frames.size() * sizeof(Place));
    key += '\0';
    for (const Frame& frame : frames) {
      const Place place = place_of(frame);
      key.append(reinterpret_cast<const char*>(&place), sizeof place);
    }
    if (const auto known = numbers_.find(key); known != numbers_.end()) return known->second;

    Stack stack{.forward = forward};
    if (node != nullptr) stack.node_line = std::string("[autograd: ") + node + "]\n";
    for (const Frame& frame : frames) {
      const bool computes = is_named(frame, "_wrapped_call_impl") || is_named(frame, "forward");
      if (computes || is_named(frame, "_apply")) stack.methods.push_back({stack.lines.size(), computes});
      stack.lines.push_back(&line_of(frame));
    }
    stacks_.push_back(std::move(stack));
    return numbers_[key] = static_cast<std::uint32_t>(stacks_.size() - 1);
  }

  // The code is kept for good, so that no other code can take its address.
  const std::string& line_of(const Frame& frame) {
    if (const auto known = lines_.find(place_of(frame)); known != lines_.end()) return known->second;
    Py_INCREF(frame.code());
    return lines_.emplace(place_of(frame), frame.line()).first->second;
  }

  Modules modules_;
  std::deque<Stack> stacks_{Stack{}};
  std::unordered_map<std::string, std::uint32_t> numbers_;
  std::map<Place, std::string> lines_;
};

// Both are set once and never destroyed, since other threads may run operators while the process ends.
const darn::torch::Operators* operators = nullptr;
Origins* origins = nullptr;

std::atomic<bool> is_attributing{false};  // until Python begins to shut down

// Calls `use` with the calling thread's origin and the GIL, unless the thread has no origin.
template <typename Use>
void with_origin(const Activity& activity, bool allocates, Use use) {
  if (!is_attributing || (PyGILState_GetThisThreadState() == nullptr && activity.node == nullptr)) return;
  const WithGil gil;
  const nb::error_scope unwinding;  // operators end and blocks are freed while exceptions propagate
  try {
    use(origins->find(activity, allocates));
  } catch (const std::exception& error) {
    static bool has_told = false;
    if (!std::exchange(has_told, true))
      std::fprintf(stderr, "darn: some blocks will have no stack in the report: %s\n", error.what());
  }
}

Origin find_origin(const Activity& activity) {
  Origin found;
  with_origin(activity, false, [&](Origin origin) { found = origin; });
  return found;
}

std::size_t write_attributed_stack(char* text, std::size_t capacity) {
  const Activity activity = operators->activity();
  StackText written(text, capacity);
  with_origin(activity, true, [&](Origin origin) {
    origins->write(origin.stack, written);
    darn_private_label_request(origins->modules().label(origin.module, activity.is_recorded));
  });
  return written.size();
}

// `follow` is the address of the adapter's darn_torch_follow_operators.
void start_attributing(nb::handle torch, std::uintptr_t follow) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  operators = reinterpret_cast<darn::torch::FollowOperators>(follow)(find_origin);
  origins = new Origins(torch, *operators);
  is_attributing = true;
  darn_set_stack_writer(write_attributed_stack);
}

}  // namespace

NB_MODULE(_attribution, module) {
  module.def("start", start_attributing);
  module.def("stop", [] { is_attributing = false; });
  module.def("addresses_of",
             [](const nb::list& tensors) { return origins->modules().addresses_of(tensors); });
  module.def("write_journal", darn_private_write_journal);
}
