#include "observe/journal.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <optional>

#include "base/system.hpp"
#include "base/text.hpp"
#include "observe/pool_ids.hpp"
#include "observe/stack.hpp"

namespace darn::core {
namespace {

constexpr std::string_view kJournalStart = "darn journal 1 ";

// It has no destructor, because blocks are still freed after a thread's variables have been destroyed.
struct JournalThread {
  const char* given_label = nullptr;
  std::size_t stack = 0;
  std::optional<std::size_t> label;

  bool in_operator = false;
  std::size_t allocations = 0;       // of that operator
  std::array<Address, 64> latest{};  // the addresses of the last of those, as a ring

  void note_allocation(Address address) {
    if (in_operator) latest[allocations++ % latest.size()] = address;
  }
  bool is_scratch(Address address) const {
    return std::ranges::count(std::span(latest).first(std::min(allocations, latest.size())), address) > 0;
  }
};

thread_local JournalThread journal_thread;

// concat() would cost as much as the write itself.
void add_field(std::string& line, std::uint64_t number) {
  std::array<char, 20> digits{};
  line += ' ';
  line.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

}  // namespace

Result<std::unique_ptr<Journal>> Journal::open(const std::string& folder, std::size_t limit) {
  // An earlier process may have had this id, as one that called exec() has. Its journal gets another name.
  const std::string path = concat(folder, "/", getpid());
  if (struct stat earlier{}; stat(path.c_str(), &earlier) == 0)
    std::rename(path.c_str(), concat(path, "-", earlier.st_ino).c_str());

  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600));
  DARN_TRY(check_system(file.is_open(), "opening the journal"));
  const std::string first = concat(kJournalStart, static_cast<char>(Ending::kNone), "\n");
  const ssize_t written = write(file.get(), first.data(), first.size());
  DARN_TRY(check_system(written == std::ssize(first), "writing the journal"));
  return std::make_unique<Journal>(std::move(file), limit - std::min(limit, first.size()));
}

darn_callbacks Journal::callbacks() {
  const auto on_event = [](void* user, const darn_event* event) {
    if (event->action == DARN_ACTION_FREE_FINISHED) return;  // no report uses it
    static_cast<Journal*>(user)->write_event(*event);
  };
  const auto on_out_of_memory = [](void* user, int device, std::size_t /*requested*/, std::size_t limit,
                                   std::size_t /*free*/) {
    static_cast<Journal*>(user)->write_lines(concat("limit ", device, " ", limit, "\n"));
  };
  darn_callbacks callbacks{.user = this, .on_event = on_event};
  callbacks.on_out_of_memory = on_out_of_memory;
  return callbacks;
}

void Journal::write_event(const darn_event& event) {
  JournalThread& thread = journal_thread;
  const unsigned place = is_overflow(event.pool) ? 2 : is_default(event.pool) ? 0 : 1;
  std::string line = std::to_string(event.action);
  line.reserve(128);
  for (const std::uint64_t field : std::array<std::uint64_t, 7>{
           static_cast<std::uint64_t>(event.device), event.address, event.size, to_address(event.stream),
           place, thread.stack, static_cast<std::uint64_t>(event.time_ns / 1000)})
    add_field(line, field);
  const bool is_request = event.action == DARN_ACTION_ALLOCATE || event.action == DARN_ACTION_OUT_OF_MEMORY;
  if (is_request && thread.label) add_field(line, *thread.label);

  if (event.action == DARN_ACTION_ALLOCATE) thread.note_allocation(event.address);
  if (event.action == DARN_ACTION_FREE && thread.is_scratch(event.address))
    line += "\nscratch " + std::to_string(event.device);
  write_lines(line += '\n');
}

void Journal::note_stack() {
  if (const Guard lock(mutex_); !file_.is_open()) return;
  JournalThread& thread = journal_thread;
  thread.given_label = nullptr;
  std::string frames = Stack::from_writer();
  const Guard lock(mutex_);
  thread.stack = number_of(std::move(frames), "stack ", stacks_);
  thread.label.reset();
  if (thread.given_label != nullptr) thread.label = number_of(thread.given_label, "label ", labels_);
}

// A text that is new is written, on a line that begins with `word`.
std::size_t Journal::number_of(std::string text, const char* word, Numbers& known) {
  const auto [entry, is_new] = known.try_emplace(std::move(text), known.size());
  if (is_new) {
    std::string line = concat(word, entry->second, "\t", entry->first);
    std::ranges::replace(line, '\n', '\t');
    append(line + "\n");
  }
  return entry->second;
}

void Journal::label_request(const char* label) { journal_thread.given_label = label; }

void Journal::mark_operator(bool enters) {
  JournalThread& thread = journal_thread;
  thread.in_operator = enters;
  thread.allocations = 0;
}

void Journal::note_homes(int device, std::span<const Range> homes) {
  std::string line = concat("pages ", device);
  for (const Range home : homes) line += concat(" ", home.begin, " ", home.size());
  write_lines(line + "\n");
}

void Journal::write_lines(std::string_view lines) {
  const Guard lock(mutex_);
  append(lines);
}

void Journal::append(std::string_view lines) {
  if (!file_.is_open()) return;
  written_ += lines.size();
  if (written_ > limit_) {
    end(Ending::kLimit, "its journal has reached the setting journal_limit");
  } else if (disk_is_low()) {
    end(Ending::kLowDisk, "the disk of its journal is nearly full");
  } else if (write(file_.get(), lines.data(), lines.size()) != std::ssize(lines)) {
    end(Ending::kFailedWrite, "its journal cannot be written");
  }
}

// A journal leaves at least as much of the disk free as it has taken, so that the job and the outputs have
// room. A file system that reports no size, as some network ones do, is never low.
bool Journal::disk_is_low() {
  constexpr std::size_t kLeastFree = 32 * kMiB;
  constexpr std::size_t kBetweenLooks = 256 * kKiB;
  if (written_ < next_look_at_disk_) return false;
  next_look_at_disk_ = written_ + kBetweenLooks;
  struct statvfs disk{};
  return fstatvfs(file_.get(), &disk) == 0 && disk.f_blocks > 0 &&
         disk.f_bavail * disk.f_frsize < std::max(written_, kLeastFree);
}

// The ending replaces a byte of the first line, because a full disk has no room for a last one. Linux's
// pwrite() would append, unless O_APPEND is cleared first.
void Journal::end(Ending ending, const std::string& cause) {
  const bool marked =
      fcntl(file_.get(), F_SETFL, 0) == 0 && pwrite(file_.get(), &ending, 1, std::ssize(kJournalStart)) == 1;
  tell_user(concat("the recording of process ", getpid(), " is cut short here, because ", cause,
                   marked ? "" : "; the outputs will not say so"));
  file_ = Descriptor();
}

}  // namespace darn::core
