#include "darn/darn.h"

#include "api/boundary.hpp"

using namespace darn::core;

namespace {

[[gnu::noinline]] darn_status allocate_slow(int device, size_t size, darn_stream stream, void** block) {
  return with_allocator([&](Allocator& allocator) -> Status {
    if (block == nullptr) return require(block, "block");
    *block = nullptr;
    DARN_LET(address, allocator.allocate_slow(device, size, to_handle(stream)));
    *block = to_pointer(address);
    return {};
  });
}

[[gnu::noinline]] darn_status free_slow(void* block) {
  if (block == nullptr || Process::is_forked_child()) return DARN_OK;
  return with_allocator([&](Allocator& allocator) { return allocator.free_slow(to_address(block)); });
}

[[gnu::noinline]] darn_status free_on_slow(void* block, int device, darn_stream stream) {
  if (block == nullptr || Process::is_forked_child()) return DARN_OK;
  return with_allocator(
      [&](Allocator& allocator) { return allocator.free_on(to_address(block), device, to_handle(stream)); });
}

}  // namespace

const char* darn_version() noexcept { return DARN_VERSION; }

const char* darn_last_error() noexcept { return last_error(); }

darn_status darn_configure(const char* settings) noexcept {
  return conclude(settings == nullptr ? require(settings, "settings") : Process::configure(settings));
}

darn_status darn_visit_settings(void (*visit)(void*, const char*, const char*), void* user) noexcept {
  return conclude([&]() -> Status {
    DARN_TRY(require(reinterpret_cast<const void*>(visit), "visit"));
    DARN_LET(settings, Process::settings());
    for (const auto& [key, value] : print_settings(settings)) visit(user, key.c_str(), value.c_str());
    return {};
  }());
}

darn_status darn_device_count(int* count) noexcept {
  return with_allocator([&](Allocator& allocator) -> Status {
    DARN_TRY(require(count, "count"));
    *count = allocator.driver().device_count();
    return {};
  });
}

[[gnu::flatten]] darn_status darn_allocate(int device, size_t size, darn_stream stream,
                                           void** block) noexcept {
  if (Allocator* allocator = Process::allocator_if_running(); allocator != nullptr && block != nullptr) {
    *block = to_pointer(allocator->try_allocate(device, size, to_handle(stream)));
    if (*block != nullptr) return DARN_OK;
  }
  return allocate_slow(device, size, stream, block);
}

[[gnu::flatten]] darn_status darn_free(void* block) noexcept {
  Allocator* allocator = Process::allocator_if_running();
  return allocator != nullptr && allocator->try_free(to_address(block)) ? DARN_OK : free_slow(block);
}

[[gnu::flatten]] darn_status darn_free_on(void* block, int device, darn_stream stream) noexcept {
  Allocator* allocator = Process::allocator_if_running();
  const bool freed =
      allocator != nullptr && allocator->try_free_on(to_address(block), device, to_handle(stream));
  return freed ? DARN_OK : free_on_slow(block, device, stream);
}

darn_status darn_allocate_at(int device, size_t size, darn_stream stream, void* block) noexcept {
  return with_device(device, [&](DeviceAllocator& target) -> Status {
    DARN_TRY(require(block, "block"));
    return target.allocate(size, to_handle(stream), to_address(block)).take_status();
  });
}

darn_status darn_record_stream(void* block, int device, darn_stream stream) noexcept {
  return with_allocator([&](Allocator& allocator) {
    return allocator.record_stream(to_address(block), device, to_handle(stream));
  });
}

darn_status darn_find_block(const void* pointer, darn_block_info* info) noexcept {
  return with_allocator([&](Allocator& allocator) -> Status {
    DARN_LET(found, allocator.find_block(to_address(pointer)));
    return fill(info, found);
  });
}

darn_status darn_vouch_stream(int device, darn_stream stream, darn_vouch promise) noexcept {
  return with_device(device, [&](DeviceAllocator& target) -> Status {
    if (promise < DARN_VOUCH_ALIVE || promise > DARN_VOUCH_ALIVE_MAY_CAPTURE) {
      return {DARN_INVALID_ARGUMENT, concat(static_cast<int>(promise), " is not a darn_vouch value")};
    }
    return target.vouch_stream(to_handle(stream), promise);
  });
}

darn_status darn_retire_stream(int device, darn_stream stream) noexcept {
  return with_used_device(
      device, infallible([&](DeviceAllocator& target) { target.retire_stream(to_handle(stream)); }));
}

darn_status darn_begin_capture(int device) noexcept {
  return with_device(device, infallible([](DeviceAllocator& target) { target.router.announce_capture(); }));
}

darn_status darn_end_capture(int device) noexcept {
  return with_device(device, [](DeviceAllocator& target) { return target.timeline.end_capture(); });
}

darn_status darn_trim(int device) noexcept {
  return with_used_device(device, [](DeviceAllocator& target) {
    if (Journal* journal = target.events.hooks().journal)
      journal->write_lines(concat("trim ", target.ordinal, "\n"));
    return target.reclaimer.trim();
  });
}

darn_status darn_set_limit(int device, size_t bytes) noexcept {
  return with_allocator([&](Allocator& allocator) { return allocator.set_limit(device, {.bytes = bytes}); });
}

darn_status darn_set_limit_fraction(int device, double fraction) noexcept {
  if (!(fraction >= 0 && fraction <= 1)) {
    return conclude({DARN_INVALID_ARGUMENT, concat("the fraction ", fraction, " is not between 0 and 1")});
  }
  return with_allocator(
      [&](Allocator& allocator) { return allocator.set_limit(device, {.fraction = fraction}); });
}

darn_status darn_get_device_info(int device, darn_device_info* info) noexcept {
  return with_allocator([&](Allocator& allocator) -> Status {
    DARN_TRY(check_fillable(info));
    DARN_LET(target, allocator.device(device));
    DARN_LET(found, describe_device(*target));
    found.backend = allocator.driver().name();
    return fill(info, found);
  });
}

darn_status darn_hold_driver() noexcept {
  return with_allocator([](Allocator& allocator) {
    allocator.gate().hold();
    return Status();
  });
}

darn_status darn_resume_driver() noexcept {
  return with_allocator([](Allocator& allocator) { return allocator.gate().resume(); });
}

darn_status darn_get_stats(int device, darn_stats* stats) noexcept {
  return with_allocator([&](Allocator& allocator) -> Status {
    if (device == DARN_CURRENT_DEVICE) device = allocator.current_device();
    DARN_LET(target, allocator.device_if_open(device));
    return fill(stats, target == nullptr ? darn_stats{} : read_stats(*target));
  });
}

darn_status darn_get_usage(int device, darn_usage* usage) noexcept {
  if (Process::allocator_if_running() == nullptr)
    return conclude({DARN_INVALID_STATE, "this process has not used darn"});
  return with_allocator([&](Allocator& allocator) -> Status {
    if (device == DARN_CURRENT_DEVICE) device = allocator.current_device();
    DARN_LET(target, allocator.device_if_open(device));
    return fill(usage, target == nullptr ? darn_usage{} : read_usage(*target));
  });
}

darn_status darn_reset_peaks(int device) noexcept {
  return with_used_device(device, infallible([](DeviceAllocator& target) { reset_peaks(target); }));
}

darn_status darn_reset_totals(int device) noexcept {
  return with_used_device(device, infallible([](DeviceAllocator& target) { reset_totals(target); }));
}
