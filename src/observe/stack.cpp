#include "observe/stack.hpp"

#include <execinfo.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <sstream>

namespace darn::core {
namespace {

std::atomic<darn_stack_writer> stack_writer{nullptr};
std::atomic<darn_stack_writer> caller_writer{nullptr};

std::string written_by(darn_stack_writer writer) {
  if (writer == nullptr) return {};
  std::array<char, 32768> text;
  return {text.data(), std::min(writer(text.data(), text.size()), text.size())};
}

// Native frames end in an address in brackets.
bool is_users_own(const std::string& frame) {
  return !frame.ends_with(']') && frame.find("-packages/") == std::string::npos &&
         frame.find("/lib/python3") == std::string::npos;
}

}  // namespace

void Stack::set_writer(darn_stack_writer writer) { stack_writer = writer; }

void Stack::set_caller_writer(darn_stack_writer writer) { caller_writer = writer; }

std::string Stack::from_writer() { return written_by(stack_writer); }

Stack Stack::capture() {
  Stack stack;
  stack.written_ = from_writer();
  if (!stack.written_.empty()) return stack;
  std::array<void*, 24> frames{};
  stack.native_.assign(frames.begin(), frames.begin() + backtrace(frames.data(), frames.size()));
  return stack;
}

std::vector<std::string> Stack::lines() const {
  std::vector<std::string> lines;
  std::istringstream written(written_);
  for (std::string line; std::getline(written, line);) lines.push_back(line);
  if (native_.empty()) return lines;
  const std::unique_ptr<char*, decltype(&std::free)> names(
      backtrace_symbols(native_.data(), static_cast<int>(native_.size())), std::free);
  if (names != nullptr) lines.insert(lines.end(), names.get(), names.get() + native_.size());
  std::erase_if(lines, [](const std::string& line) { return line.find("libdarn.so") != std::string::npos; });
  return lines;
}

std::vector<std::string> Stack::site() const {
  std::vector<std::string> frames = lines();
  if (const auto users = std::ranges::find_if(frames, is_users_own); users != frames.end())
    frames.erase(users + 1, frames.end());
  return frames;
}

std::string Stack::caller() {
  Stack stack;
  stack.written_ = written_by(caller_writer);
  const std::vector<std::string> frames = (stack.written_.empty() ? capture() : stack).site();
  if (frames.empty()) return {};
  return is_users_own(frames.back()) ? frames.back() : frames.front();
}

}  // namespace darn::core
