// darn's C++ interface: the functions of darn.h, which documents them, with exceptions for errors. It is
// header-only, so the library's binary interface stays plain C. It needs C++17.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "darn/darn.h"

// A null stream means the legacy or the per-thread default stream, as it does for the caller's own kernels.
// That depends on how each source file is compiled, so one program can have both meanings. Every inline
// function that interprets a null stream is therefore marked DARN_RESOLVES, which gives its two versions
// different symbols. Otherwise the linker would keep only one of them.
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || defined(HIP_API_PER_THREAD_DEFAULT_STREAM)
#define DARN_RESOLVES [[gnu::abi_tag("per_thread")]]
#define DARN_NULL_STREAM reinterpret_cast<darn_stream>(2)
#else
#define DARN_RESOLVES
#define DARN_NULL_STREAM nullptr
#endif

namespace darn {

using Stream = darn_stream;
using Stats = darn_stats;
using DeviceInfo = darn_device_info;
using BlockInfo = darn_block_info;
using PoolId = darn_pool_id;
using SharedBlock = darn_shared_block;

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

DARN_RESOLVES inline Stream resolve(Stream stream) { return stream == nullptr ? DARN_NULL_STREAM : stream; }

template <typename Struct, typename Query, typename... Arguments>
Struct query(Query function, Arguments... arguments) {
  Struct result{};
  result.struct_size = sizeof result;
  check(function(arguments..., &result));
  return result;
}

// The rest serves the adapters for standard interfaces, whose callers catch std::bad_alloc.
class BadAlloc : public std::bad_alloc {
 public:
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_{darn_last_error()};
};

inline void check_allocation(darn_status status) {
  if (status == DARN_OUT_OF_MEMORY) throw BadAlloc();
  check(status);
}

inline constexpr std::size_t kAlignment = 512;

// The size to allocate so that `size` bytes fit from the block's next_multiple() of `alignment`.
inline std::size_t padded(std::size_t size, std::size_t alignment) {
  if (alignment <= kAlignment || size == 0) return size;
  return size > SIZE_MAX - alignment ? SIZE_MAX : size + alignment;
}

inline char* next_multiple(void* block, std::size_t alignment) {
  return static_cast<char*>(block) + (alignment - reinterpret_cast<std::uintptr_t>(block) % alignment);
}

}  // namespace detail

inline std::string_view version() noexcept { return darn_version(); }
inline void configure(const char* settings) { detail::check(darn_configure(settings)); }

inline std::map<std::string, std::string> settings() {
  std::map<std::string, std::string> found;
  const auto note = [](void* user, const char* key, const char* value) {
    static_cast<decltype(&found)>(user)->emplace(key, value);
  };
  detail::check(darn_visit_settings(note, &found));
  return found;
}

inline int device_count() {
  int count = 0;
  detail::check(darn_device_count(&count));
  return count;
}

inline void enable_peer_group(const std::vector<int>& devices) {
  detail::check(darn_enable_peer_group(devices.data(), devices.size()));
}

inline void free(void* block) { detail::check(darn_free(block)); }
inline BlockInfo find_block(const void* pointer) {
  return detail::query<BlockInfo>(darn_find_block, pointer);
}

inline SharedBlock export_block(void* block) { return detail::query<SharedBlock>(darn_export, block); }

inline void set_history(darn_history_options options) {
  options.struct_size = sizeof options;
  detail::check(darn_set_history(&options));
}

inline void add_callbacks(darn_callbacks callbacks) {
  callbacks.struct_size = sizeof callbacks;
  detail::check(darn_add_callbacks(&callbacks));
}

inline void sleep(const char* tag, bool keep) { detail::check(darn_sleep(tag, keep ? 1 : 0)); }
inline void wake(const char* tag) { detail::check(darn_wake(tag)); }
inline void verify() { detail::check(darn_verify()); }

// Page-locked host memory.
namespace pinned {

[[nodiscard]] inline void* allocate(std::size_t size, int device = DARN_CURRENT_DEVICE) {
  void* block = nullptr;
  detail::check(darn_allocate_pinned(device, size, &block));
  return block;
}

inline void free(void* block) { detail::check(darn_free_pinned(block)); }

// Whether `pointer` is in a pinned block of darn's.
DARN_RESOLVES inline bool record_stream(const void* pointer, int device, Stream stream) {
  int recorded = 0;
  detail::check(darn_record_pinned(pointer, device, detail::resolve(stream), &recorded));
  return recorded != 0;
}

inline void trim() { detail::check(darn_trim_pinned()); }
inline Stats stats() { return detail::query<Stats>(darn_get_pinned_stats); }
inline void reset_peaks() { detail::check(darn_reset_pinned_peaks()); }
inline void reset_totals() { detail::check(darn_reset_pinned_totals()); }

}  // namespace pinned

// The live blocks of a pool at one moment.
class Checkpoint {
 public:
  struct Change {
    std::vector<void*> freed;
    std::vector<void*> revived;  // an address may be in both
  };

  Checkpoint(int device, PoolId pool) {
    darn_checkpoint* saved = nullptr;
    detail::check(darn_save_checkpoint(device, pool, &saved));
    saved_.reset(saved);
  }

  Change restore() const {
    Change change;
    const auto note = [](void* user, void* block, int revived) {
      Change& into = *static_cast<Change*>(user);
      (revived != 0 ? into.revived : into.freed).push_back(block);
    };
    detail::check(darn_restore_checkpoint(saved_.get(), note, &change));
    return change;
  }

 private:
  std::unique_ptr<darn_checkpoint, decltype(&darn_destroy_checkpoint)> saved_{nullptr,
                                                                              darn_destroy_checkpoint};
};

// A handle to darn's memory on one device. It holds nothing but the device's number.
class Device {
 public:
  explicit Device(int ordinal) noexcept : ordinal_(ordinal) {}

  int ordinal() const noexcept { return ordinal_; }

  [[nodiscard]] DARN_RESOLVES void* allocate(std::size_t size, Stream stream = nullptr) const {
    void* block = nullptr;
    detail::check(darn_allocate(ordinal_, size, detail::resolve(stream), &block));
    return block;
  }

  DARN_RESOLVES void allocate_at(void* block, std::size_t size, Stream stream) const {
    detail::check(darn_allocate_at(ordinal_, size, detail::resolve(stream), block));
  }

  // Here and below, `stream` belongs to this device.
  DARN_RESOLVES void free_on(void* block, Stream stream) const {
    detail::check(darn_free_on(block, ordinal_, detail::resolve(stream)));
  }
  DARN_RESOLVES void copy(void* to, const void* from, std::size_t size, Stream stream = nullptr) const {
    detail::check(darn_copy(to, from, size, ordinal_, detail::resolve(stream)));
  }
  DARN_RESOLVES void copy_async(void* to, const void* from, std::size_t size, Stream stream) const {
    detail::check(darn_copy_async(to, from, size, ordinal_, detail::resolve(stream)));
  }
  DARN_RESOLVES void record_stream(void* block, Stream stream) const {
    detail::check(darn_record_stream(block, ordinal_, detail::resolve(stream)));
  }
  DARN_RESOLVES void vouch_stream(Stream stream, darn_vouch promise) const {
    detail::check(darn_vouch_stream(ordinal_, detail::resolve(stream), promise));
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
  darn_usage usage() const { return detail::query<darn_usage>(darn_get_usage, ordinal_); }
  void reset_peaks() const { detail::check(darn_reset_peaks(ordinal_)); }
  void reset_totals() const { detail::check(darn_reset_totals(ordinal_)); }

  void enable_peer_access(int peer) const { detail::check(darn_enable_peer_access(ordinal_, peer)); }

  void set_strategy(darn_strategy strategy, PoolId pool = {}) const {
    detail::check(darn_set_strategy(ordinal_, pool, strategy));
  }

  [[nodiscard]] PoolId create_pool() const {
    PoolId pool{};
    detail::check(darn_create_pool(ordinal_, nullptr, &pool));
    return pool;
  }
  [[nodiscard]] PoolId create_pool(darn_backing backing) const {
    PoolId pool{};
    backing.struct_size = sizeof backing;
    detail::check(darn_create_pool(ordinal_, &backing, &pool));
    return pool;
  }
  void retain_pool(PoolId pool) const { detail::check(darn_retain_pool(ordinal_, pool, nullptr)); }
  void retain_pool(PoolId pool, darn_backing backing) const {
    backing.struct_size = sizeof backing;
    detail::check(darn_retain_pool(ordinal_, pool, &backing));
  }
  void release_pool(PoolId pool) const { detail::check(darn_release_pool(ordinal_, pool)); }
  void set_pool_flag(PoolId pool, darn_pool_flag flag, bool on = true) const {
    detail::check(darn_set_pool_flag(ordinal_, pool, flag, on ? 1 : 0));
  }
  void trim_pool(PoolId pool) const { detail::check(darn_trim_pool(ordinal_, pool)); }

  std::vector<darn_pool_info> pools() const {
    std::vector<darn_pool_info> found;
    const auto note = [](void* user, const darn_pool_info* pool) {
      static_cast<decltype(&found)>(user)->push_back(*pool);
    };
    detail::check(darn_visit_pools(ordinal_, note, &found));
    return found;
  }

  void begin_route(PoolId pool, darn_route route = {}) const {
    route.struct_size = sizeof route;
    detail::check(darn_begin_route(ordinal_, pool, &route));
  }
  void end_route(PoolId pool) const { detail::check(darn_end_route(ordinal_, pool)); }

  void add_note(void* block = nullptr) const { detail::check(darn_add_note(ordinal_, block)); }
  void snapshot(darn_snapshot_visitor visitor, const PoolId* pool = nullptr) const {
    visitor.struct_size = sizeof visitor;
    detail::check(darn_snapshot(ordinal_, pool, &visitor));
  }

  // The import closes with the last copy of the pointer.
  std::shared_ptr<void> import(const void* handle, std::size_t handle_size) const {
    void* base = nullptr;
    detail::check(darn_import(ordinal_, handle, handle_size, &base));
    return {base, [ordinal = ordinal_](void* mapped) { darn_close_import(ordinal, mapped); }};
  }

 private:
  int ordinal_;
};

}  // namespace darn
