#include "ipc/handle.hpp"

#include "fuzz/fuzz.hpp"

// The input is tried as a handle, and as damage to a right one.
void darn::testing::try_input(std::string_view input) {
  using core::PagesHandle;
  std::string damaged = PagesHandle{.exporter = {1}, .token = {2}}.encode();
  for (std::size_t i = 0; i < std::min(input.size(), damaged.size()); ++i)
    damaged[i] = static_cast<char>(damaged[i] ^ input[i]);
  for (const std::string_view bytes : {input, std::string_view(damaged)}) {
    core::Result<PagesHandle> handle = PagesHandle::decode(bytes);
    handle.ok() ? DARN_CHECK(handle->encode() == bytes) : check_refusal(handle.take_status());
  }
}
