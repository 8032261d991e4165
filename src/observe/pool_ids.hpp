#pragma once

#include <cstdint>
#include <utility>

#include "darn/types.h"

namespace darn::core {

inline constexpr std::uint64_t kOwnPools = ~std::uint64_t{1};  // the high half of the ids that darn chooses

// Tags count their pools from 1. See Note [Overflow] for this one.
inline constexpr darn_pool_id kOverflowPool{kOwnPools, 0};

using PoolKey = std::pair<std::uint64_t, std::uint64_t>;
constexpr PoolKey key_of(darn_pool_id id) { return {id.high, id.low}; }
constexpr bool is_default(darn_pool_id id) { return id.high == 0 && id.low == 0; }
constexpr bool is_private(darn_pool_id id) { return !is_default(id) && id.high != kOwnPools; }
constexpr bool is_overflow(darn_pool_id id) { return key_of(id) == key_of(kOverflowPool); }

}  // namespace darn::core
