#include <c10/util/env.h>

#include "allocator.hpp"
#include "pinned.hpp"
#include "predecessor.hpp"

namespace darn::torch {
namespace {

// PyTorch asserts that a `backend:` in its settings equals the allocator's name, so darn answers to that.
std::string choose_name() {
  for (const char* variable : kSettingsVariables) {
    if (c10::utils::get_env(variable).value_or("").find("backend") != std::string::npos)
      return caching::get()->name();
  }
  return "darn";
}

std::atomic<Allocator*> the_allocator{nullptr};

}  // namespace
}  // namespace darn::torch

// Returns null, or why it failed. It makes no CUDA call unless PyTorch has started CUDA. The allocator is
// never destroyed, since tensors outlive static destructors.
extern "C" [[gnu::visibility("default")]] const char* darn_torch_install() noexcept {
  using namespace darn::torch;
  static std::string failure;
  try {
    caching::CUDAAllocator& predecessor = *caching::get();
    const bool has_started = predecessor.initialized();
    if (has_started) require_empty(predecessor);
    if (kIsRocm && darn::settings().at("backend") == "auto") darn_configure("backend:hip");
    if (the_allocator == nullptr) the_allocator = new Allocator(choose_name());
    Allocator* allocator = the_allocator;
    if (has_started) start_in_place_of(predecessor, *allocator);  // PyTorch starts an allocator only once
    caching::allocator.store(allocator);
    c10::SetAllocator(c10::kCUDA, allocator);  // torch.accelerator reads this second slot
    install_pinned_allocator(has_started);
    return nullptr;
  } catch (const c10::Error& error) {
    failure = error.what_without_backtrace();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  return failure.c_str();
}

// False once the program has swapped another allocator in.
extern "C" [[gnu::visibility("default")]] int darn_torch_is_installed() noexcept {
  return darn::torch::caching::get() == darn::torch::the_allocator ? 1 : 0;
}

// Makes a pool that has not allocated yet use plain segments. Returns null, or why it failed.
extern "C" [[gnu::visibility("default")]] const char* darn_torch_make_plain(int device, uint64_t high,
                                                                            uint64_t low) noexcept {
  return darn_set_strategy(device, {high, low}, DARN_STRATEGY_SEGMENTS) == DARN_OK ? nullptr
                                                                                   : darn_last_error();
}

extern "C" [[gnu::visibility("default")]] void darn_torch_pin_cpu_tensors(int on) noexcept {
  darn::torch::pin_cpu_tensors(on != 0);
}
