#include "plain.hpp"

#include <c10/util/env.h>

#include <mutex>

#include "common.hpp"

namespace darn::torch {

// PyTorch has parsed the text, so the value is True or False. Its default is False too, but only a program
// that says so means that it needs cudaMalloc's memory. True only undoes such a False, because many jobs set
// it as a habit, and it must not cancel the user's own `plain_blocks:on`.
void follow_expandable_segments() {
  constexpr std::string_view kKey = "expandable_segments:";
  static std::mutex mutex;
  static std::optional<std::string> followed;
  static bool has_turned_plain_on = false;
  const std::string text = last_settings();
  const std::lock_guard lock(mutex);
  const std::optional<std::string> earlier = std::exchange(followed, text);
  std::string packed = text;
  std::erase_if(packed, [](unsigned char letter) { return std::isspace(letter) != 0; });
  const std::size_t key = packed.rfind(kKey);
  if (earlier == text || key == std::string::npos) return;

  if (packed[key + kKey.size()] != 'F') {
    if (std::exchange(has_turned_plain_on, false)) darn_configure("plain_blocks:off");
    return;
  }
  if (translated(settings).at("plain_blocks") == "on") return;
  has_turned_plain_on = true;
  darn_configure("plain_blocks:on");
  for (const char* variable : kSettingsVariables) {
    if (earlier || c10::utils::get_env(variable) != text) continue;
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
