#include "pools/scopes.hpp"

namespace darn::core {
namespace {

thread_local int scopes_of_this_thread = 0;
thread_local int plain_scopes_of_this_thread = 0;

}  // namespace

[[gnu::noinline]] bool Scopes::this_thread_has_one() { return scopes_of_this_thread > 0; }

void Scopes::begin_for_thread() {
  ++scopes_of_this_thread;
  ++open_;
}

void Scopes::end_for_thread(bool on_that_thread) {
  if (on_that_thread) --scopes_of_this_thread;
  --open_;
}

void Scopes::begin_plain() {
  ++plain_scopes_of_this_thread;
  begin_for_thread();
}

Status Scopes::end_plain() {
  if (!wants_plain()) return {DARN_INVALID_STATE, "this thread has begun no scope of plain blocks"};
  --plain_scopes_of_this_thread;
  end_for_thread(true);
  return {};
}

bool Scopes::wants_plain() const { return plain_scopes_of_this_thread > 0; }

}  // namespace darn::core
