#include "api/process.hpp"

#include <link.h>
#include <pthread.h>

#include <cstdlib>
#include <optional>

#include "api/backends.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace darn::core {
namespace {

Mutex setup_mutex{Rank::kSetup};
// True while this thread creates the allocator under `setup_mutex`. The driver may then fork to run a helper,
// and the fork handlers must not lock the mutex again.
thread_local bool setting_up = false;
std::optional<Settings> configured DARN_GUARDED_BY(setup_mutex);

Result<Settings> current_settings() DARN_REQUIRES(setup_mutex) {
  return configured ? *configured : settings_from_environment();
}

// `darn run` names the folder, and removes it when the job's first process has ended. A process that starts
// after that cannot open its journal, so it warns and runs unrecorded.
void keep_journal_if_asked(Allocator& allocator, std::size_t limit) {
  const char* folder = std::getenv("DARN_JOURNAL");
  if (folder == nullptr) return;
  if (Result<std::unique_ptr<Journal>> journal = Journal::open(folder, limit); journal.ok()) {
    allocator.keep_journal(std::move(*journal));
  } else {
    tell_user(concat("this process is not recorded: ", journal.message()));
  }
}

// NCCL registers the buffers of captured collectives with its peers, and assumes that each is one allocation
// whose pages never change. Setting a variable could race with other threads, so the library only advises.
void advise_if_nccl_would_register(const Settings& settings) {
  const auto is_nccl = [](dl_phdr_info* library, std::size_t /*size*/, void* /*user*/) {
    return std::string_view(library->dlpi_name).find("/libnccl.so") != std::string_view::npos ? 1 : 0;
  };
  if (settings.strategy.value_or(DARN_STRATEGY_STITCH) != DARN_STRATEGY_STITCH ||
      std::getenv("NCCL_GRAPH_REGISTER") != nullptr || dl_iterate_phdr(is_nccl, nullptr) == 0)
    return;
  tell_user(
      "NCCL is loaded, and collectives that are captured in a graph can give wrong results on darn's pages; "
      "set NCCL_GRAPH_REGISTER=0, or start the program with `darn run`");
}

Status forked_error() {
  return {
      DARN_INVALID_STATE,
      "darn cannot be used in a process that was forked after its first use; start the process with 'spawn'"};
}

}  // namespace

bool Process::inherited_pinned(Address address) {
  return is_forked_child() && abandoned.load()->pinned().registrations().owns(address);
}

void Process::before_fork() {
  if (setting_up) return;
  setup_mutex.lock();
  if (Allocator* allocator = allocator_if_running()) allocator->pinned().before_fork();
}

void Process::after_fork_in_parent() {
  if (setting_up) return;
  if (Allocator* allocator = allocator_if_running()) allocator->pinned().after_fork_in_parent();
  setup_mutex.unlock();
}

void Process::after_fork_in_child() {
  if (setting_up) return;
  if (Allocator* parent = running.exchange(nullptr)) {
    parent->pinned().after_fork_in_child(children_share_writes);
    abandoned = parent;
  }
  setup_mutex.unlock();
}

// Registers the fork handlers. That must happen before `setup_mutex` is first taken, or a child could inherit
// the mutex locked. It uses pthread_once because that, unlike the guard of a local static, still works in a
// child that was forked during the initialization.
void Process::handle_forks() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(
      &once, [] { DARN_CHECK(pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0); });
}

Result<Allocator*> Process::allocator() {
  if (Allocator* allocator = allocator_if_running()) return allocator;
  if (is_forked_child()) return forked_error();

  handle_forks();
  const Lock lock(setup_mutex);
  if (Allocator* allocator = allocator_if_running()) return allocator;
  DARN_LET(settings, current_settings());
  setting_up = true;
  Result<std::unique_ptr<Allocator>> created = make_allocator(settings);
  setting_up = false;
  if (!created.ok()) return created.take_status();
  if (settings.tap) (*created)->listen_to_driver();
  keep_journal_if_asked(**created, settings.journal_limit);
  advise_if_nccl_would_register(settings);
  configured = settings;
  running.store(created->release(), std::memory_order_release);
  return allocator_if_running();
}

Result<Settings> Process::settings() {
  handle_forks();
  const Lock lock(setup_mutex);
  return current_settings();
}

Status Process::configure(std::string_view settings) {
  if (is_forked_child()) return forked_error();
  handle_forks();
  const Lock lock(setup_mutex);
  DARN_LET(base, current_settings());
  Allocator* allocator = allocator_if_running();
  DARN_LET(changed, allocator != nullptr ? allocator->reconfigure(settings) : parse_settings(settings, base));
  configured = changed;
  warn_of_forgotten_units(settings);
  return {};
}

}  // namespace darn::core
