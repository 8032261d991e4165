#include "modules.hpp"

#include <algorithm>

#include "darn/private.h"
#include "stacks.hpp"

namespace nb = nanobind;

namespace {

bool is_instance(nb::handle object, nb::handle type) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

// Unlike getattr(), it never calls a class's own __getattr__. It returns null if there is no such attribute.
nb::object plain_attribute(nb::handle object, const char* name) {
  nb::object found = nb::steal(PyObject_GenericGetAttr(object.ptr(), nb::str(name).ptr()));
  if (!found.is_valid()) PyErr_Clear();
  return found;
}

// A copy, since another thread may change the module. It is empty if the module keeps them in another way.
nb::dict members(nb::handle module, const char* name) {
  const nb::object found = plain_attribute(module, name);
  nb::dict copy;
  if (found.is_valid() && nb::isinstance<nb::dict>(found)) copy.update(found);
  return copy;
}

// The journal parts its lines and their fields with control characters.
std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' '; }, '?');
  return text;
}

std::string class_of(nb::handle module) { return on_one_line(Py_TYPE(module.ptr())->tp_name); }

}  // namespace

Modules::Modules(nb::handle torch, const darn::torch::Operators& operators)
    : module_type_(torch.attr("nn").attr("Module")),
      tensor_type_(torch.attr("Tensor")),
      without_overrides_(torch.attr("_C").attr("DisableTorchFunction")),
      operators_(operators) {
  add_name("", "");
}

bool Modules::is_module(nb::handle object) const { return object && is_instance(object, module_type_); }

// A module that no earlier survey has reached begins a new one. That renames the modules inside it, as it
// should when a model has been wrapped in another.
std::uint32_t Modules::number_of(nb::handle module, std::uint32_t caller, bool computes) {
  std::string path;
  if (const auto found = known_.find(module.ptr());
      found != known_.end() && found->second.module().is(module)) {
    if (found->second.has_computed || !computes) return found->second.number;
    path = names_[found->second.number].path;
  } else {
    path = caller == 0 ? class_of(module) : names_[caller].path + ".<" + class_of(module) + ">";
  }
  Survey state{.computes = computes};
  const std::uint32_t number = survey(module, path, state);
  if (!state.lines.empty()) darn_private_write_journal(state.lines.c_str());
  return number;
}

// NOLINTNEXTLINE(misc-no-recursion): a forward pass recurses as deeply.
std::uint32_t Modules::survey(nb::handle module, const std::string& path, Survey& state) {
  const std::string type = class_of(module);
  const std::string name = path == type || path.ends_with('>') ? path : path + " (" + type + ")";
  const std::uint32_t number = add_name(path, name);
  state.seen.insert(module.ptr());
  known_[module.ptr()] = {nb::weakref(module), number, state.computes};

  nb::list tensors;
  for (const char* group : {"_parameters", "_buffers"}) {
    for (const auto& [key, tensor] : state.computes ? members(module, group) : nb::dict()) {
      if (!tensor.is_none() && state.seen.insert(tensor.ptr()).second) tensors.append(tensor);
    }
  }
  if (nb::len(tensors) > 0) state.lines += "parameters" + addresses_of(tensors) + "\t" + name + "\n";

  for (const auto& [key, child] : members(module, "_modules")) {
    if (is_module(child) && !state.seen.contains(child.ptr()))
      survey(child, path + "." + on_one_line(to_text(key.ptr())), state);
  }
  return number;
}

std::uint32_t Modules::add_name(const std::string& path, const std::string& name) {
  const auto [entry, is_new] = numbers_.try_emplace(name, static_cast<std::uint32_t>(names_.size()));
  if (is_new) names_.push_back({path, {"-" + name, "+" + name}});
  return entry->second;
}

const char* Modules::label(std::uint32_t number, bool is_recorded) const {
  return names_[number].labels[is_recorded ? 1 : 0].c_str();
}

std::string Modules::addresses_of(nb::handle tensors) const {
  const nb::object guard = without_overrides_();
  guard.attr("__enter__")();
  std::string text;
  for (const nb::handle tensor : tensors) text += " " + std::to_string(address_of(tensor));
  guard.attr("__exit__")(nb::none(), nb::none(), nb::none());
  return text;
}

// A DTensor only wraps the tensor that has this rank's memory.
std::uintptr_t Modules::address_of(nb::handle tensor) const {
  if (!is_instance(tensor, tensor_type_)) return 0;
  const nb::object local = plain_attribute(tensor, "_local_tensor");
  const bool wraps = local.is_valid() && is_instance(local, tensor_type_);
  const nb::object impl = plain_attribute(wraps ? nb::handle(local) : tensor, "_cdata");
  return impl.is_valid() ? operators_.storage_of(PyLong_AsVoidPtr(impl.ptr())) : 0;
}
