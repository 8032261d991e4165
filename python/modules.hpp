#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "../adapters/torch/operators.hpp"

// Names a job's torch.nn modules, and tells the journal which blocks are their parameters. It needs the GIL.
//
// It works inside a request, where torch.compile would try to compile any Python function that runs. So it
// reads the modules' dictionaries itself, and keeps neither a module nor a tensor alive.
class Modules {
 public:
  Modules(nanobind::handle torch, const darn::torch::Operators& operators);

  bool is_module(nanobind::handle object) const;

  // The number of the module's name, which is never 0. `caller` is that of the module which called it, or 0.
  // With `computes`, the module is allocating in a forward pass, so its parameters are now in place.
  std::uint32_t number_of(nanobind::handle module, std::uint32_t caller, bool computes);

  // For darn_private_label_request(): "+" if autograd records the operator or else "-", and the name.
  const char* label(std::uint32_t number, bool is_recorded) const;

  // A space and the address of the memory of each tensor, which is 0 if it has none.
  std::string addresses_of(nanobind::handle tensors) const;

 private:
  struct Name {
    std::string path;
    std::array<std::string, 2> labels;
  };
  struct Known {
    nanobind::object module;  // a weak reference, since another module may take its address
    std::uint32_t number = 0;
    bool has_computed = false;
  };
  struct Survey {
    bool computes = false;
    std::unordered_set<PyObject*> seen;  // shared modules and tied parameters count where they come first
    std::string lines;
  };

  std::uint32_t survey(nanobind::handle module, const std::string& path, Survey& state);
  std::uint32_t add_name(const std::string& path, const std::string& name);
  std::uintptr_t address_of(nanobind::handle tensor) const;

  nanobind::object module_type_, tensor_type_, without_overrides_;
  const darn::torch::Operators& operators_;
  std::deque<Name> names_;
  std::unordered_map<std::string, std::uint32_t> numbers_;
  std::unordered_map<PyObject*, Known> known_;
};
