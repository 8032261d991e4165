#pragma once

namespace darn::torch {

// Makes darn PyTorch's allocator of pinned memory. It makes no CUDA call. If CUDA has started, PyTorch's
// own allocator may hold pinned tensors, and goes on serving those.
void install_pinned_allocator(bool cuda_has_started);

// While on, and once CUDA is in use, every new CPU tensor is pinned.
void pin_cpu_tensors(bool on);

}  // namespace darn::torch
