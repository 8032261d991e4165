#pragma once

#include <string>
#include <vector>

#include "darn/types.h"

namespace darn::core {

// Where in the program a call came from.
class Stack {
 public:
  static void set_writer(darn_stack_writer writer);  // for the whole process

  // These and caller() call a writer, so no lock may be held. The second falls back on native frames.
  static std::string from_writer();
  static Stack capture();

  // The frame that a message should name as the caller: the user's own, or else the innermost. It has a
  // writer of its own, if one is set, because that may answer with another thread's stack.
  static void set_caller_writer(darn_stack_writer writer);
  static std::string caller();

  // A line for each frame, innermost first.
  std::vector<std::string> lines() const;

  // The lines up to the innermost frame of the user's own Python code, so that they do not depend on who
  // called that code. A stack without such a frame is a site as a whole.
  std::vector<std::string> site() const;

 private:
  std::string written_;
  std::vector<void*> native_;  // naming them is slow, and seldom needed
};

}  // namespace darn::core
