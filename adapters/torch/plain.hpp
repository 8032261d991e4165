#pragma once

// The two ways in which a PyTorch program asks for cudaMalloc's memory.

#include <dlfcn.h>

namespace darn::torch {

// Turns the setting `plain_blocks` on while PyTorch's latest settings say expandable_segments:False.
void follow_expandable_segments();

// torch_memory_saver can pause only what its preloaded cudaMalloc has allocated. This function of its own
// says whether it wants the calling thread's memory. It is null if that library is not preloaded.
inline auto* const saver_wants_memory =
    reinterpret_cast<bool (*)()>(dlsym(RTLD_DEFAULT, "tms_get_interesting_region"));

}  // namespace darn::torch
