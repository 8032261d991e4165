#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.hpp"

namespace darn::core {

using Secret = std::array<unsigned char, 16>;
Result<Secret> make_secret();

// Names some pages of another process: whom to ask, and what to say.
//
// As bytes: "\xDA" "darn", a version, a kind, the two secrets, and a checksum of all that. PyTorch reads the
// first byte as a version from its future, and refuses the handle cleanly. A plain segment's handle is the
// driver's own 64 bytes instead, which any CUDA program can open.
struct PagesHandle {
  Secret exporter{};  // public: it is in the socket's name
  Secret token{};

  std::string encode() const;
  static Result<PagesHandle> decode(std::string_view bytes);
};

}  // namespace darn::core
