#pragma once

#include "darn/darn.hpp"

// These tests share one heap, on the host backend.
inline const darn_status kConfigured = darn_configure("backend:host");
inline const darn::Device kDevice(0);
inline constexpr std::size_t kMiB = 1 << 20;
