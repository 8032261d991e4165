#include "api/process.hpp"

#include <pthread.h>

#include <mutex>
#include <optional>

#include "api/backends.hpp"

namespace darn::core {
namespace {

std::mutex setup_mutex;
std::optional<Settings> configured;
std::atomic<Allocator*> abandoned{nullptr};  // the parent's, in a forked child

Result<Settings> current_settings() { return configured ? *configured : settings_from_environment(); }

Status forked_error() {
  return {
      DARN_INVALID_STATE,
      "darn cannot be used in a process that was forked after its first use; start the process with 'spawn'"};
}

}  // namespace

bool Process::is_forked_child() { return abandoned.load(std::memory_order_relaxed) != nullptr; }

Result<Allocator*> Process::allocator() {
  if (Allocator* allocator = allocator_if_running()) return allocator;
  if (is_forked_child()) return forked_error();

  static const int fork_handlers = pthread_atfork([] { setup_mutex.lock(); }, [] { setup_mutex.unlock(); },
                                                  [] {
                                                    if (Allocator* parent = running.exchange(nullptr))
                                                      abandoned = parent;
                                                    setup_mutex.unlock();
                                                  });
  DARN_CHECK(fork_handlers == 0);

  const std::lock_guard lock(setup_mutex);
  if (Allocator* allocator = allocator_if_running()) return allocator;
  DARN_LET(settings, current_settings());
  DARN_LET(created, make_allocator(settings));
  running.store(created.release(), std::memory_order_release);
  return allocator_if_running();
}

Status Process::configure(std::string_view settings) {
  if (is_forked_child()) return forked_error();
  const std::lock_guard lock(setup_mutex);
  if (allocator_if_running() != nullptr) {
    return {DARN_INVALID_STATE,
            "settings cannot change once darn is in use; configure it before the first call"};
  }
  DARN_LET(base, current_settings());
  DARN_LET(changed, parse_settings(settings, base));
  configured = changed;
  return {};
}

}  // namespace darn::core
