#pragma once

namespace darn::torch {

// Makes darn PyTorch's allocator of pinned memory. It makes no CUDA call.
void install_pinned_allocator();

// While on, and once CUDA is in use, every new CPU tensor is pinned.
void pin_cpu_tensors(bool on);

}  // namespace darn::torch
