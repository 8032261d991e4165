// How the adapter and darn's Python module tell each other where a request comes from. The adapter is built
// for a version of torch and the module for a version of Python, so this header uses neither.
#pragma once

#include <cstdint>

namespace darn::torch {

// A Python stack and a module, by numbers that only the Python module can read. 0 stands for none.
struct Origin {
  std::uint32_t stack = 0;
  std::uint32_t module = 0;
};

// What PyTorch is doing on one thread.
struct Activity {
  const char* node = nullptr;  // the name of the autograd node that is running, in a backward pass
  Origin forward;              // of the call that made that node
  bool is_recorded = false;    // autograd has recorded the running operator for a backward pass
};

struct Operators {
  Activity (*activity)();
  std::uintptr_t (*storage_of)(const void* tensor_impl);  // the address of its memory, or 0
};

// The adapter exports this as darn_torch_follow_operators. From that call on, it asks `find_origin` for the
// origin of each operator that autograd records.
using FindOrigin = Origin (*)(const Activity& activity);
using FollowOperators = const Operators* (*)(FindOrigin find_origin);

}  // namespace darn::torch
