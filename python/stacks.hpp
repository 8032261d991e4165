#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "gil.hpp"

// A darn_stack_writer. Any thread may call it, with or without the GIL, until Python begins to shut down.
inline std::size_t write_python_stack(char* text, std::size_t capacity) {
  namespace nb = nanobind;
  if (PyGILState_GetThisThreadState() == nullptr) return 0;
  const WithGil gil;
  const nb::error_scope unwinding;  // blocks are freed while exceptions propagate
  const auto to_text = [](PyObject* name) {
    const nb::object bytes = nb::steal(PyUnicode_AsEncodedString(name, "utf-8", "replace"));
    return std::string(bytes.is_valid() ? PyBytes_AS_STRING(bytes.ptr()) : "?");
  };
  const auto own = [](auto* object) { return nb::steal(reinterpret_cast<PyObject*>(object)); };

  std::size_t size = 0;
  for (nb::object held = own(PyThreadState_GetFrame(PyThreadState_Get())); held.is_valid();) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    const nb::object held_code = own(PyFrame_GetCode(frame));
    const auto* code = reinterpret_cast<PyCodeObject*>(held_code.ptr());
    const std::string line = to_text(code->co_filename) + ":" + std::to_string(PyFrame_GetLineNumber(frame)) +
                             " in " + to_text(code->co_name) + "\n";
    if (line.size() > capacity - size) break;
    size += line.copy(text + size, line.size());
    held = own(PyFrame_GetBack(frame));
  }
  return size;
}
