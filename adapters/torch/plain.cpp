#include "plain.hpp"

#include <c10/util/env.h>

#include <mutex>

#include "common.hpp"

namespace darn::torch {

// PyTorch has parsed the text, so the value is True or False. Its default is False too, but only a program
// that says so means that it needs cudaMalloc's memory.
void follow_expandable_segments() {
  constexpr std::string_view kKey = "expandable_segments:";
  static std::mutex mutex;
  static std::optional<std::string> followed;
  const std::string text = last_settings();
  const std::lock_guard lock(mutex);
  const std::optional<std::string> earlier = std::exchange(followed, text);
  std::string packed = text;
  std::erase_if(packed, [](unsigned char letter) { return std::isspace(letter) != 0; });
  const std::size_t key = packed.rfind(kKey);
  if (earlier == text || key == std::string::npos) return;

  const bool is_plain = packed[key + kKey.size()] == 'F';
  darn_configure(is_plain ? "plain_blocks:on" : "plain_blocks:off");
  for (const char* variable : kSettingsVariables) {
    if (earlier || !is_plain || c10::utils::get_env(variable) != text) continue;
    std::fprintf(stderr,
                 "darn: %s says expandable_segments:False, so tensors get cudaMalloc's memory and darn saves "
                 "little; remove that key to use darn's heap\n",
                 variable);
    break;
  }
}

}  // namespace darn::torch

// Settings that PyTorch cannot parse are left for PyTorch to report.
extern "C" [[gnu::visibility("default")]] void darn_torch_follow_settings() noexcept {
  darn::torch::guarded(darn::torch::follow_expandable_segments);
  darn::torch::callback_failure = nullptr;
}
