// darn's C++ interface: the functions of darn.h, which documents them, with exceptions for errors. It is
// header-only, so the library's binary interface stays plain C.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string_view>

#include "darn/darn.h"

namespace darn {

using Stream = darn_stream;
using Stats = darn_stats;
using DeviceInfo = darn_device_info;
using BlockInfo = darn_block_info;

class Error : public std::runtime_error {
 public:
  Error(darn_status status, const char* message) : std::runtime_error(message), status_(status) {}

  darn_status status() const noexcept { return status_; }

 private:
  darn_status status_;
};

class OutOfMemory : public Error {
 public:
  explicit OutOfMemory(const char* message) : Error(DARN_OUT_OF_MEMORY, message) {}
};

namespace detail {

[[noreturn, gnu::cold]] inline void raise(darn_status status) {
  if (status == DARN_OUT_OF_MEMORY) throw OutOfMemory(darn_last_error());
  throw Error(status, darn_last_error());
}

inline void check(darn_status status) {
  if (status != DARN_OK) raise(status);
}

template <typename Struct, typename Query, typename Argument>
Struct query(Query function, Argument argument) {
  Struct result{};
  result.struct_size = sizeof result;
  check(function(argument, &result));
  return result;
}

}  // namespace detail

inline std::string_view version() noexcept { return darn_version(); }
inline void configure(const char* settings) { detail::check(darn_configure(settings)); }

inline int device_count() {
  int count = 0;
  detail::check(darn_device_count(&count));
  return count;
}

inline void free(void* block) { detail::check(darn_free(block)); }
inline BlockInfo find_block(const void* pointer) {
  return detail::query<BlockInfo>(darn_find_block, pointer);
}

// A handle to darn's memory on one device. It holds nothing but the device's number.
class Device {
 public:
  explicit Device(int ordinal) noexcept : ordinal_(ordinal) {}

  int ordinal() const noexcept { return ordinal_; }

  [[nodiscard]] void* allocate(std::size_t size, Stream stream = nullptr) const {
    void* block = nullptr;
    detail::check(darn_allocate(ordinal_, size, stream, &block));
    return block;
  }

  // Here and below, `stream` belongs to this device.
  void record_stream(void* block, Stream stream) const {
    detail::check(darn_record_stream(block, ordinal_, stream));
  }
  void vouch_stream(Stream stream, darn_vouch promise) const {
    detail::check(darn_vouch_stream(ordinal_, stream, promise));
  }
  void retire_stream(Stream stream) const { detail::check(darn_retire_stream(ordinal_, stream)); }

  void begin_capture() const { detail::check(darn_begin_capture(ordinal_)); }
  void end_capture() const { detail::check(darn_end_capture(ordinal_)); }

  void trim() const { detail::check(darn_trim(ordinal_)); }
  void set_limit(std::size_t bytes) const { detail::check(darn_set_limit(ordinal_, bytes)); }
  void set_limit_fraction(double fraction) const {
    detail::check(darn_set_limit_fraction(ordinal_, fraction));
  }

  DeviceInfo info() const { return detail::query<DeviceInfo>(darn_get_device_info, ordinal_); }
  Stats stats() const { return detail::query<Stats>(darn_get_stats, ordinal_); }
  void reset_peaks() const { detail::check(darn_reset_peaks(ordinal_)); }
  void reset_totals() const { detail::check(darn_reset_totals(ordinal_)); }

 private:
  int ordinal_;
};

}  // namespace darn
