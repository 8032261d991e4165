#pragma once

// Taking over from an allocator that PyTorch has already started.

#include "common.hpp"

namespace darn::torch {

// Gives back what `predecessor` only caches. Throws if it still holds memory, because its blocks cannot
// change allocators.
void require_empty(caching::CUDAAllocator& predecessor);

// Starts `successor`, with the memory fractions that the program has set so far.
void start_in_place_of(caching::CUDAAllocator& predecessor, caching::CUDAAllocator& successor);

}  // namespace darn::torch
