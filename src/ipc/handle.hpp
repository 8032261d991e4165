#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.hpp"
#include "driver/listener.hpp"

namespace darn::core {

using Secret = std::array<unsigned char, 16>;
Result<Secret> make_secret();

// Names some pages of another process. `exporter` names the socket to connect to, and `token` says which
// offer is wanted.
//
// As bytes: "\xDA" "darn", a version, a kind, the two secrets, and a checksum of all that. PyTorch's own
// allocator reads the first byte as a version that is too new for it, and so refuses the handle with an
// error. A plain segment's handle is the driver's own 64 bytes instead, which any CUDA program can open.
//
// The tap gives out a second kind in place of the driver's handle. It has 64 bytes too, and names one block:
// its offset and size come before the checksum, and zeros fill the rest.
struct PagesHandle {
  Secret exporter{};  // public: it is in the socket's name
  Secret token{};
  std::uint64_t offset = 0;
  std::uint64_t size = 0;  // 0 for all of the pages

  std::string encode() const;  // it leaves the block out
  SegmentHandle encode_as_drivers() const;
  static Result<PagesHandle> decode(std::string_view bytes);
  static bool is_drivers(std::string_view bytes);
};

}  // namespace darn::core
