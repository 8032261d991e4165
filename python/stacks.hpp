#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "gil.hpp"

// One frame of a thread, or none. It needs the GIL.
class Frame {
 public:
  static Frame innermost() { return Frame(PyThreadState_GetFrame(PyThreadState_Get())); }
  static Frame of_main_thread() {
    const nanobind::object id = nanobind::module_::import_("threading").attr("main_thread")().attr("ident");
    nanobind::object frame = nanobind::module_::import_("sys").attr("_current_frames")()[id];
    return Frame(reinterpret_cast<PyFrameObject*>(frame.release().ptr()));
  }
  Frame caller() const { return Frame(PyFrame_GetBack(get())); }
  explicit operator bool() const { return held_.is_valid(); }
  PyFrameObject* get() const { return reinterpret_cast<PyFrameObject*>(held_.ptr()); }

  // The frame keeps it alive.
  PyCodeObject* code() const {
    PyCodeObject* code = PyFrame_GetCode(get());
    Py_DECREF(code);
    return code;
  }

  // As a darn_stack_writer gives it.
  std::string line() const;

 private:
  explicit Frame(PyFrameObject* frame) : held_(nanobind::steal(reinterpret_cast<PyObject*>(frame))) {}

  nanobind::object held_;
};

inline std::string to_text(PyObject* name) {
  const nanobind::object bytes = nanobind::steal(PyUnicode_AsEncodedString(name, "utf-8", "replace"));
  if (bytes.is_valid()) return PyBytes_AS_STRING(bytes.ptr());
  PyErr_Clear();
  return "?";
}

inline std::string Frame::line() const {
  return to_text(code()->co_filename) + ":" + std::to_string(PyFrame_GetLineNumber(get())) + " in " +
         to_text(code()->co_name) + "\n";
}

// The text that a darn_stack_writer fills with whole lines.
class StackText {
 public:
  StackText(char* text, std::size_t capacity) : text_(text), capacity_(capacity) {}
  std::size_t size() const { return size_; }

  // Returns false if the line does not fit.
  bool add(std::string_view line) {
    if (line.size() > capacity_ - size_) return false;
    size_ += line.copy(text_ + size_, line.size());
    return true;
  }

 private:
  char* text_;
  std::size_t capacity_;
  std::size_t size_ = 0;
};

// A darn_stack_writer. Any thread may call it, with or without the GIL, until Python begins to shut down.
inline std::size_t write_python_stack(char* text, std::size_t capacity) {
  if (PyGILState_GetThisThreadState() == nullptr) return 0;
  const WithGil gil;
  const nanobind::error_scope unwinding;  // blocks are freed while exceptions propagate
  StackText written(text, capacity);
  for (Frame frame = Frame::innermost(); frame && written.add(frame.line());) frame = frame.caller();
  return written.size();
}

// The same, but a thread of Python's without a frame gets the main thread's. Autograd's threads are such, and
// the main thread is then waiting for them at the user's call of backward().
inline std::size_t write_python_caller(char* text, std::size_t capacity) {
  if (const std::size_t size = write_python_stack(text, capacity);
      size > 0 || PyGILState_GetThisThreadState() == nullptr)
    return size;
  const WithGil gil;
  const nanobind::error_scope unwinding;
  StackText written(text, capacity);
  try {
    for (Frame frame = Frame::of_main_thread(); frame && written.add(frame.line());) frame = frame.caller();
  } catch (const nanobind::python_error&) {
    return 0;
  }
  return written.size();
}
