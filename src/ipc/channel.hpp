#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "driver/driver.hpp"
#include "ipc/sockets.hpp"

namespace darn::core {

// Note [Sharing]
//
// A page crosses processes as a file descriptor. Taking one from another process needs the right to trace it,
// which containers deny, so the exporter hands them over instead: a thread listens on a Unix socket. The
// importer sends the handle's token, and gets the pages back in batches. Each side checks that the other is
// the same user, and every wait has a time limit.
//
// The driver takes a quarter of a millisecond to pass each page on, so an importer keeps its mapping after
// the last close, and the next import of that handle only asks whether the offer still stands. Such a mapping
// would keep the pages alive after the exporter has released them. So the importer first subscribes: it
// leaves one connection open, on which the exporter recalls its offers before it releases their pages. If the
// exporter exits, the end of that connection recalls them all.

// darn 0.1 sends and reads only the token. It therefore refuses a subscription, and nothing is cached for it.
struct ImportRequest {
  enum class Kind : std::uint8_t { kPages, kConfirm, kSubscribe };

  Secret token{};
  Secret subscription{};  // zero if there is none
  Kind kind = Kind::kPages;
};

struct Batch {
  static constexpr std::size_t kMostPages = 64;

  std::vector<SharedPage> pages;
  std::size_t total_bytes = 0;  // of all batches together
};

// A connection between an importer and an exporter.
class Channel {
 public:
  static constexpr std::size_t kMostTokens = 1024;

  static Result<Channel> accept(const Socket& listener, std::chrono::milliseconds patience);
  static Result<Channel> connect(const Secret& exporter, std::chrono::milliseconds patience);

  Status send_request(const ImportRequest& request);
  Result<ImportRequest> receive_request();

  // The answer to kPages. If `batch` is a failure, its message is sent, and receive_batch() returns it as an
  // error on the other side.
  Status send_batch(const Result<Batch>& batch);
  Result<Batch> receive_batch();

  // The answer to the other kinds. An error means that no answer came.
  Status send_verdict(const Status& verdict);
  Result<std::optional<std::string>> receive_refusal();

  // A recall, and its answer: the tokens that are still in use.
  Status send_tokens(std::span<const Secret> tokens);
  Result<std::vector<Secret>> receive_tokens();

  // Whether a message has arrived or the connection has ended. A negative `limit` means none.
  bool await_message(std::chrono::milliseconds limit) const;

  bool has_ended() const;
  void set_patience(std::chrono::milliseconds patience) { patience_ = patience; }
  void hang_up() const;  // any thread may call it

 private:
  template <typename Call>
  Result<ssize_t> attempt_in_time(const char* name, int limit_option, Call call) const;
  Status send_bytes(const void* bytes, std::size_t size);
  Result<std::size_t> receive_bytes(void* bytes, std::size_t capacity);
  Status check_same_user();

  Socket socket_;
  std::chrono::milliseconds patience_{};
};

}  // namespace darn::core
