#include "api/boundary.hpp"

#include <array>

namespace darn::core {
namespace {

// Has no destructor, so a static or thread-local destructor may still fail a call.
thread_local std::array<char, 2048> message{};

}  // namespace

darn_status conclude(const Status& status) {
  if (!status.ok()) message[status.message().copy(message.data(), message.size() - 1)] = '\0';
  return status.code();
}

const char* last_error() { return message.data(); }

}  // namespace darn::core
