#include "ipc/handle.hpp"

#include <sys/random.h>

#include <algorithm>
#include <cstring>

#include "base/text.hpp"

namespace darn::core {
namespace {

constexpr std::string_view kMagic(kHandleMagic.data(), kHandleMagic.size());
constexpr unsigned char kVersion = 1;  // of the handle's format, and of the messages on a Channel
constexpr char kPagesByDescriptor = 'p';
constexpr char kBlockByDescriptor = 'b';
constexpr std::size_t kFieldsAt = kMagic.size() + 2;
static_assert(sizeof(PagesHandle) == 2 * sizeof(Secret) + 2 * sizeof(std::uint64_t));

std::size_t size_of_fields(char kind) {
  return kind == kBlockByDescriptor ? sizeof(PagesHandle) : 2 * sizeof(Secret);
}

// FNV-1a.
std::string checksum(std::string_view bytes) {
  std::uint32_t hash = 2166136261U;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 16777619U;
  return {reinterpret_cast<const char*>(&hash), sizeof hash};
}

// A checksum comes after the fields, and zeros make up `least_size`.
std::string seal(std::string_view fields, std::size_t least_size) {
  std::string bytes = concat(fields, checksum(fields));
  bytes.resize(std::max(bytes.size(), least_size));
  return bytes;
}

std::string encode_as(char kind, const PagesHandle& handle) {
  const std::string_view fields(reinterpret_cast<const char*>(&handle), size_of_fields(kind));
  return seal(concat(kMagic, kVersion, kind, fields), kind == kBlockByDescriptor ? sizeof(SegmentHandle) : 0);
}

}  // namespace

Result<Secret> make_secret() {
  Secret secret{};
  if (getentropy(secret.data(), secret.size()) == 0) return secret;
  return Status(DARN_UNAVAILABLE, "the system gives no random bytes");
}

std::string PagesHandle::encode() const { return encode_as(kPagesByDescriptor, *this); }

SegmentHandle PagesHandle::encode_as_drivers() const {
  SegmentHandle bytes{};
  encode_as(kBlockByDescriptor, *this).copy(bytes.data(), bytes.size());
  return bytes;
}

bool PagesHandle::is_drivers(std::string_view bytes) {
  return bytes.size() == sizeof(SegmentHandle) && !bytes.starts_with(kMagic);
}

Result<PagesHandle> PagesHandle::decode(std::string_view bytes) {
  const auto refuse = [](std::string why) { return Status(DARN_INVALID_ARGUMENT, std::move(why)); };
  if (!bytes.starts_with(kMagic) || bytes.size() < kFieldsAt)
    return refuse("the handle is damaged, or was not made by darn");
  if (const auto version = static_cast<unsigned char>(bytes[kMagic.size()]); version > kVersion) {
    return refuse(concat("the handle has version ", int{version}, ", from a newer darn; upgrade this one"));
  }
  const char kind = bytes[kMagic.size() + 1];
  const std::size_t padded = kind == kBlockByDescriptor ? sizeof(SegmentHandle) : 0;
  if (bytes != seal(bytes.substr(0, kFieldsAt + size_of_fields(kind)), padded) ||
      bytes.size() < kFieldsAt + size_of_fields(kind))
    return refuse("the handle is damaged: its checksum is wrong");
  if (bytes[kMagic.size()] != kVersion) return refuse("the handle is damaged: it has no version");
  if (kind != kPagesByDescriptor && kind != kBlockByDescriptor)
    return refuse("the handle is of a kind from a newer darn");
  PagesHandle handle;
  std::memcpy(static_cast<void*>(&handle), &bytes[kFieldsAt], size_of_fields(kind));
  return handle;
}

}  // namespace darn::core
