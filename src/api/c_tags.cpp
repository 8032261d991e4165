#include "api/boundary.hpp"
#include "darn/darn.h"

using namespace darn::core;

namespace {

template <typename Body>
darn_status with_tag(const char* tag, Body body) {
  return tag == nullptr ? conclude(require(tag, "tag")) : with_allocator(body);
}

}  // namespace

darn_status darn_begin_tag(const char* tag) noexcept {
  return with_tag(tag, [&](Allocator& allocator) { return allocator.begin_tag(tag); });
}

darn_status darn_end_tag() noexcept {
  if (Process::is_forked_child()) return DARN_OK;
  return with_allocator([](Allocator& allocator) { return allocator.end_tag(); });
}

darn_status darn_sleep(const char* tag, int keep) noexcept {
  return with_tag(tag, [&](Allocator& allocator) { return allocator.sleep(tag, keep != 0); });
}

darn_status darn_wake(const char* tag) noexcept {
  return with_tag(tag, [&](Allocator& allocator) { return allocator.wake(tag); });
}
