#include "ipc/channel.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/lock.hpp"
#include "base/text.hpp"

namespace darn::core {
namespace {

struct Reply {
  struct Page {
    std::uint64_t offset;
    std::uint64_t size;
  };

  std::uint64_t total_bytes;  // 0 for a refusal
  std::array<Page, Batch::kMostPages> pages;
  std::array<char, 256> refusal;
};

// A reply with room for its descriptors.
struct Message {
  Message() {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  Reply reply{};
  iovec body{&reply, sizeof reply};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(Batch::kMostPages * sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

// As attempt(), for a call that may wait, with `patience_` as its time limit. A retry after a signal gets
// only the time that is left. If none is left, as when the process was stopped for long, the call is tried
// once more, because the answer may have arrived meanwhile.
template <typename Call>
Result<ssize_t> Channel::attempt_in_time(const char* name, int limit_option, Call call) const {
  const Clock::time_point deadline = Clock::now() + patience_;
  bool was_late = false;
  return attempt(name, [&]() -> ssize_t {
    errno = EAGAIN;
    if (was_late) return -1;
    const std::int64_t left =
        std::max<std::int64_t>(1, (deadline - Clock::now()) / std::chrono::microseconds(1));
    was_late = left == 1;
    const timeval limit{left / 1'000'000, left % 1'000'000};
    return setsockopt(socket_.get(), SOL_SOCKET, limit_option, &limit, sizeof limit) < 0 ? -1 : call();
  });
}

Result<Channel> Channel::accept(const Socket& listener, std::chrono::milliseconds patience) {
  DARN_LET(number,
           attempt("accept", [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC); }));
  Channel channel;
  channel.socket_ = Socket(static_cast<int>(number));
  channel.patience_ = patience;
  DARN_TRY(channel.check_same_user());
  return channel;
}

Result<Channel> Channel::connect(const Secret& exporter, std::chrono::milliseconds patience) {
  DARN_LET(socket, open_socket());
  Channel channel;
  channel.socket_ = std::move(socket);
  channel.patience_ = patience;
  Status status;
  for (const SocketAddress& address : SocketAddress::of(exporter)) {
    const auto connect = [&] { return ::connect(channel.socket_.get(), address.get(), address.size); };
    status = channel.attempt_in_time("connect", SO_SNDTIMEO, connect).take_status();
    if (status.ok() || status.message() != exporter_is_gone().message()) break;
  }
  DARN_TRY(std::move(status));
  DARN_TRY(channel.check_same_user());
  return channel;
}

Status Channel::check_same_user() {
  ucred peer{};
  socklen_t size = sizeof peer;
  DARN_TRY(attempt("getsockopt", [&] {
             return getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
           }).take_status());
  if (peer.uid == geteuid()) return {};
  return {DARN_UNAVAILABLE,
          concat("the memory belongs to user ", peer.uid, ", and only that user may import it")};
}

Status Channel::send_bytes(const void* bytes, std::size_t size) {
  return attempt_in_time("send", SO_SNDTIMEO, [&] { return send(socket_.get(), bytes, size, MSG_NOSIGNAL); })
      .take_status();
}

Result<std::size_t> Channel::receive_bytes(void* bytes, std::size_t capacity) {
  DARN_LET(size,
           attempt_in_time("recv", SO_RCVTIMEO, [&] { return recv(socket_.get(), bytes, capacity, 0); }));
  if (size == 0) return exporter_is_gone();
  return static_cast<std::size_t>(size);
}

Status Channel::send_request(const ImportRequest& request) { return send_bytes(&request, sizeof request); }

Result<ImportRequest> Channel::receive_request() {
  ImportRequest request;
  DARN_TRY(receive_bytes(&request, sizeof request).take_status());
  return request;
}

// An empty message would look like the end of the connection, so the list has one spare byte.
Status Channel::send_tokens(std::span<const Secret> tokens) {
  DARN_DCHECK(tokens.size() <= kMostTokens);
  std::vector<Secret> message(tokens.begin(), tokens.end());
  message.emplace_back();
  return send_bytes(message.data(), tokens.size_bytes() + 1);
}

Result<std::vector<Secret>> Channel::receive_tokens() {
  std::vector<Secret> tokens(kMostTokens + 1);
  DARN_LET(size, receive_bytes(tokens.data(), kMostTokens * sizeof(Secret) + 1));
  tokens.resize(size / sizeof(Secret));
  return tokens;
}

bool Channel::await_message(std::chrono::milliseconds limit) const {
  pollfd socket{socket_.get(), POLLIN};
  const Clock::time_point deadline = Clock::now() + limit;
  const Result<ssize_t> ready = attempt("poll", [&] {
    const std::int64_t left =
        std::max<std::int64_t>(0, (deadline - Clock::now()) / std::chrono::milliseconds(1));
    return poll(&socket, 1, limit.count() < 0 ? -1 : static_cast<int>(left));
  });
  return !ready.ok() || *ready > 0;
}

bool Channel::has_ended() const {
  pollfd socket{socket_.get()};
  return poll(&socket, 1, 0) > 0;
}

void Channel::hang_up() const { shutdown(socket_.get(), SHUT_RDWR); }

// A verdict is a batch without pages.
Status Channel::send_verdict(const Status& verdict) {
  return send_batch(verdict.ok() ? Result<Batch>(Batch{.total_bytes = 1})
                                 : Status(verdict.code(), verdict.message()));
}

Result<std::optional<std::string>> Channel::receive_refusal() {
  Reply reply{};
  DARN_TRY(receive_bytes(&reply, sizeof reply).take_status());
  reply.refusal.back() = '\0';
  return reply.total_bytes == 0 ? std::optional<std::string>(reply.refusal.data()) : std::nullopt;
}

Status Channel::send_batch(const Result<Batch>& batch) {
  Message message;
  if (batch.ok()) {
    message.reply.total_bytes = batch->total_bytes;
    const std::size_t count = batch->pages.size();
    message.header.msg_controllen = CMSG_SPACE(count * sizeof(int));
    cmsghdr* files = CMSG_FIRSTHDR(&message.header);
    *files = {.cmsg_len = CMSG_LEN(count * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    for (std::size_t i = 0; i < count; ++i) {
      const SharedPage& page = batch->pages[i];
      const int file = page.file.get();
      std::memcpy(CMSG_DATA(files) + i * sizeof file, &file, sizeof file);
      message.reply.pages.at(i) = {page.offset, page.size};
    }
  } else {
    batch.message().copy(message.reply.refusal.data(), message.reply.refusal.size() - 1);
    message.header.msg_controllen = 0;
  }
  return attempt_in_time("sendmsg", SO_SNDTIMEO,
                         [&] { return sendmsg(socket_.get(), &message.header, MSG_NOSIGNAL); })
      .take_status();
}

Result<Batch> Channel::receive_batch() {
  Message message;
  DARN_LET(size, attempt_in_time("recvmsg", SO_RCVTIMEO,
                                 [&] { return recvmsg(socket_.get(), &message.header, MSG_CMSG_CLOEXEC); }));
  Batch batch{.total_bytes = message.reply.total_bytes};
  if (const cmsghdr* files = CMSG_FIRSTHDR(&message.header);
      files != nullptr && files->cmsg_type == SCM_RIGHTS) {
    for (std::size_t i = 0; i < (files->cmsg_len - CMSG_LEN(0)) / sizeof(int); ++i) {
      int file = -1;
      std::memcpy(&file, CMSG_DATA(files) + i * sizeof file, sizeof file);
      batch.pages.push_back(
          {Descriptor(file), message.reply.pages.at(i).offset, message.reply.pages.at(i).size});
    }
  }
  if (size != sizeof message.reply) return exporter_is_gone();
  message.reply.refusal.back() = '\0';
  if (batch.total_bytes == 0) return Status(DARN_UNAVAILABLE, message.reply.refusal.data());
  if ((message.header.msg_flags & MSG_CTRUNC) != 0 || batch.pages.empty()) {
    return Status(DARN_UNAVAILABLE, "this process has too many open files; raise `ulimit -n`");
  }
  return batch;
}

}  // namespace darn::core
