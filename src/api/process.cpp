#include "api/process.hpp"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>

#include "api/backends.hpp"
#include "base/text.hpp"

namespace darn::core {
namespace {

std::mutex setup_mutex;
thread_local bool setting_up = false;  // it holds the mutex, and the driver may fork to run a helper
std::optional<Settings> configured;
std::atomic<Allocator*> abandoned{nullptr};  // the parent's, in a forked child

Result<Settings> current_settings() { return configured ? *configured : settings_from_environment(); }

// `darn run` names the folder, and removes it when the job's first process has ended. Others may outlive it.
void keep_journal_if_asked(Allocator& allocator) {
  const char* folder = std::getenv("DARN_JOURNAL");
  if (folder == nullptr) return;
  if (Result<std::unique_ptr<Journal>> journal = Journal::open(folder); journal.ok()) {
    allocator.keep_journal(std::move(*journal));
  } else {
    std::fputs(concat("darn: this process is not recorded: ", journal.message(), "\n").c_str(), stderr);
  }
}

Status forked_error() {
  return {
      DARN_INVALID_STATE,
      "darn cannot be used in a process that was forked after its first use; start the process with 'spawn'"};
}

}  // namespace

bool Process::is_forked_child() { return abandoned.load(std::memory_order_relaxed) != nullptr; }

bool Process::inherited_pinned(Address address) {
  return is_forked_child() && abandoned.load()->pinned().registrations().owns(address);
}

void Process::before_fork() {
  if (setting_up) return;
  setup_mutex.lock();
  if (Allocator* allocator = allocator_if_running()) allocator->pinned().registrations().before_fork();
}

void Process::after_fork_in_parent() {
  if (setting_up) return;
  if (Allocator* allocator = allocator_if_running())
    allocator->pinned().registrations().after_fork_in_parent();
  setup_mutex.unlock();
}

void Process::after_fork_in_child() {
  if (setting_up) return;
  if (Allocator* parent = running.exchange(nullptr)) {
    parent->pinned().registrations().after_fork_in_child();
    abandoned = parent;
  }
  setup_mutex.unlock();
}

// No child may inherit the mutex locked. Unlike a local static, pthread_once survives a fork in its midst.
Lock Process::lock_setup() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(
      &once, [] { DARN_CHECK(pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0); });
  return Lock(setup_mutex);
}

Result<Allocator*> Process::allocator() {
  if (Allocator* allocator = allocator_if_running()) return allocator;
  if (is_forked_child()) return forked_error();

  const Lock lock = lock_setup();
  if (Allocator* allocator = allocator_if_running()) return allocator;
  DARN_LET(settings, current_settings());
  setting_up = true;
  Result<std::unique_ptr<Allocator>> created = make_allocator(settings);
  setting_up = false;
  if (!created.ok()) return created.take_status();
  keep_journal_if_asked(**created);
  configured = settings;
  running.store(created->release(), std::memory_order_release);
  return allocator_if_running();
}

Result<Settings> Process::settings() {
  const Lock lock = lock_setup();
  return current_settings();
}

Status Process::configure(std::string_view settings) {
  if (is_forked_child()) return forked_error();
  const Lock lock = lock_setup();
  DARN_LET(base, current_settings());
  Allocator* allocator = allocator_if_running();
  DARN_LET(changed, allocator != nullptr ? allocator->reconfigure(settings) : parse_settings(settings, base));
  configured = changed;
  return {};
}

}  // namespace darn::core
