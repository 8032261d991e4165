#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <string>

#include "base/descriptor.hpp"
#include "ipc/handle.hpp"

namespace darn::core {

// An exporter listens at two addresses. The abstract one needs no file, but is seen only in its own network
// namespace. The one in /dev/shm is for containers that share that folder, as PyTorch's sharing requires.
struct SocketAddress {
  static std::array<SocketAddress, 2> of(const Secret& exporter);
  explicit SocketAddress(std::string_view path);
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size = 0;
};

// Owns a socket, which a forked child closes at once. Otherwise a child that outlives its parent would hide
// the parent's exit from the other side.
class Socket {
 public:
  Socket() = default;
  explicit Socket(int number);
  Socket(Socket&& other) noexcept = default;
  Socket& operator=(Socket&& other) noexcept = default;
  ~Socket();

  int get() const { return descriptor_.get(); }

 private:
  Descriptor descriptor_;
};

Result<Socket> open_socket();
Status exporter_is_gone();
Status socket_failure(const char* call, int error);

// Repeats a call that a signal interrupted, and explains a failure.
template <typename Call>
Result<ssize_t> attempt(const char* name, Call call) {
  ssize_t result = 0;
  do {
    result = call();
  } while (result < 0 && errno == EINTR);
  if (result >= 0) return result;
  return socket_failure(name, errno);
}

// The listening sockets of one exporter.
class Doors {
 public:
  Doors() = default;
  ~Doors();
  Doors(const Doors&) = delete;
  Doors& operator=(const Doors&) = delete;

  Status open(const Secret& exporter);

  // Waits until an importer is at one of the sockets, or close() has been called, and returns that socket.
  const Socket& await_caller() const;
  void close() const;

 private:
  Socket abstract_;
  Socket in_folder_;  // not open if /dev/shm cannot be written
  std::string path_;
};

}  // namespace darn::core
