#pragma once

#include "pools/tags.hpp"

namespace darn::core {

// Where the routes and the thread's scopes send a request.
struct Destination {
  darn_pool_id routed_to{};
  bool for_capture = false;  // the route is a capture's
  const Tag* tag = nullptr;
  bool plain = false;  // the thread has asked for plain blocks
};

}  // namespace darn::core
