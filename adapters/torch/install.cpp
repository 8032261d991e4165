#include <c10/util/env.h>

#include "allocator.hpp"
#include "pinned.hpp"

namespace darn::torch {
namespace {

// PyTorch asserts that a `backend:` in its settings equals the allocator's name, so darn answers to that.
std::string choose_name() {
  for (const char* variable : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    if (c10::utils::get_env(variable).value_or("").find("backend") != std::string::npos)
      return caching::get()->name();
  }
  return "darn";
}

}  // namespace
}  // namespace darn::torch

// Returns null, or why it failed. It makes no CUDA call. The allocator is never destroyed, since tensors
// outlive static destructors.
extern "C" [[gnu::visibility("default")]] const char* darn_torch_install() noexcept {
  using namespace darn::torch;
  static std::string failure;
  try {
    if (caching::get()->initialized())
      return "PyTorch's CUDA allocator is already in use, and cannot be replaced";
    if (kIsRocm && darn::settings().at("backend") == "auto") darn_configure("backend:hip");
    static auto* const allocator = new Allocator(choose_name());
    caching::allocator.store(allocator);
    c10::SetAllocator(c10::kCUDA, allocator);  // torch.accelerator reads this second slot
    install_pinned_allocator();
    return nullptr;
  } catch (const c10::Error& error) {
    failure = error.what_without_backtrace();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  return failure.c_str();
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
