#pragma once

#include <Python.h>
#include <unistd.h>

// Python before 3.14 ends a daemon thread that asks for the GIL during shutdown by unwinding it, which aborts
// the process at the first noexcept frame. Such a thread waits here for the process to end instead.
template <typename Take>
auto take_gil_or_hang(Take take) noexcept {
  try {
    return take();
  } catch (...) {
    for (;;) pause();
  }
}

// A call that waits must let other threads and the driver's callbacks run Python meanwhile.
class WithoutGil {
 public:
  WithoutGil() = default;
  ~WithoutGil() {
    take_gil_or_hang([this] { PyEval_RestoreThread(thread_); });
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

class WithGil {
 public:
  WithGil() = default;
  ~WithGil() { PyGILState_Release(before_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE before_ = take_gil_or_hang(PyGILState_Ensure);
};
