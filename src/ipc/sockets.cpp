#include "ipc/sockets.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>

#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <mutex>
#include <set>
#include <system_error>

#include "base/text.hpp"

namespace darn::core {
namespace {

constexpr const char* kSocketFolder = "/dev/shm/";
constexpr const char* kSocketPrefix = "darn-";

// The mutex is held across a fork, and nothing else is done under it. Neither is ever destroyed.
std::mutex& sockets_mutex = *new std::mutex;
std::set<int>& open_sockets = *new std::set<int>;

// The numbers stay taken, because the child still has the objects that own them.
void close_sockets_in_child() {
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  for (const int number : open_sockets) dup3(nothing.get(), number, O_CLOEXEC);
  sockets_mutex.unlock();
}

Result<Socket> listen_at(const SocketAddress& address) {
  DARN_LET(listener, open_socket());
  DARN_TRY(attempt("fchmod", [&] { return fchmod(listener.get(), S_IRUSR | S_IWUSR); }).take_status());
  DARN_TRY(attempt("bind", [&] { return bind(listener.get(), address.get(), address.size); }).take_status());
  DARN_TRY(attempt("listen", [&] { return listen(listener.get(), SOMAXCONN); }).take_status());
  return std::move(listener);
}

// A process that is killed leaves its socket's file behind. A file that is under a minute old is spared,
// because its process may not be listening yet.
void remove_dead_sockets() {
  constexpr std::time_t kYoung = 60;
  std::error_code error;
  for (std::filesystem::directory_iterator at(kSocketFolder, error), end; at != end; at.increment(error)) {
    struct stat file{};
    if (!at->path().filename().string().starts_with(kSocketPrefix) || lstat(at->path().c_str(), &file) != 0 ||
        !S_ISSOCK(file.st_mode) || file.st_uid != geteuid() || std::time(nullptr) - file.st_mtime < kYoung)
      continue;
    const Descriptor probe(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const SocketAddress address(at->path().string());
    if (connect(probe.get(), address.get(), address.size) != 0 && errno == ECONNREFUSED)
      unlink(at->path().c_str());
  }
}

// The process's allocator is never destroyed, so its files are removed here. A forked child leaves them
// alone.
void remove_at_exit(const std::string& path) {
  using File = std::pair<pid_t, std::string>;
  const auto remove = [](int /*status*/, void* user) {
    const std::unique_ptr<File> file(static_cast<File*>(user));
    if (file->first == getpid()) unlink(file->second.c_str());
  };
  on_exit(remove, new File(getpid(), path));
}

// A fork must take `sockets_mutex` after darn's other locks, because their holders open sockets. The handler
// that is registered first runs last, so this one is registered as the library loads.
[[gnu::constructor]] void handle_forks_for_sockets() {
  pthread_atfork([] { sockets_mutex.lock(); }, [] { sockets_mutex.unlock(); }, close_sockets_in_child);
}

}  // namespace

std::array<SocketAddress, 2> SocketAddress::of(const Secret& exporter) {
  std::string name = kSocketPrefix;
  for (const unsigned char byte : exporter) name += concat(std::hex, byte / 16, byte % 16);
  return {SocketAddress('\0' + name), SocketAddress(kSocketFolder + name)};
}

SocketAddress::SocketAddress(std::string_view path)
    : size(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) +
                                  path.copy(address.sun_path, sizeof address.sun_path - 1))) {}

Socket::Socket(int number) : descriptor_(number) {
  const std::lock_guard lock(sockets_mutex);
  open_sockets.insert(number);
}

Socket::~Socket() {
  const std::lock_guard lock(sockets_mutex);
  open_sockets.erase(get());
}

Result<Socket> open_socket() {
  DARN_LET(number, attempt("socket", [] { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); }));
  return Socket(static_cast<int>(number));
}

Status exporter_is_gone() {
  return {
      DARN_UNAVAILABLE,
      "the exporting process has exited, or shares neither a network namespace nor /dev/shm with this one"};
}

Status socket_failure(const char* call, int error) {
  if (error == ECONNREFUSED || error == ECONNRESET || error == EPIPE || error == ENOENT)
    return exporter_is_gone();
  if (error == EAGAIN) return {DARN_UNAVAILABLE, "the exporting process does not answer"};
  if (error == EACCES)
    return {DARN_UNAVAILABLE, "the memory belongs to another user, and only that user may import it"};
  return {DARN_UNAVAILABLE, concat(call, " failed: ", std::generic_category().message(error))};
}

Doors::~Doors() { unlink(path_.c_str()); }

Status Doors::open(const Secret& exporter) {
  const auto [abstract, in_folder] = SocketAddress::of(exporter);
  DARN_LET(first, listen_at(abstract));
  abstract_ = std::move(first);
  remove_dead_sockets();
  if (Result<Socket> second = listen_at(in_folder); second.ok()) {
    in_folder_ = std::move(*second);
    remove_at_exit(path_ = in_folder.address.sun_path);
  }
  return {};
}

const Socket& Doors::await_caller() const {
  std::array<pollfd, 2> sockets{{{abstract_.get(), POLLIN}, {in_folder_.get(), POLLIN}}};
  attempt("poll", [&] { return poll(sockets.data(), sockets.size(), -1); }).take_status().ignore();
  return sockets[1].revents != 0 ? in_folder_ : abstract_;
}

void Doors::close() const { shutdown(abstract_.get(), SHUT_RDWR); }

}  // namespace darn::core
