#pragma once

#include "support/rig.hpp"

namespace darn::testing {

inline constexpr darn_pool_id kPool{0, 1};
inline constexpr darn_pool_id kOtherPool{0, 2};

// Routes this thread's requests to a pool for a scope.
class InPool {
 public:
  InPool(Rig& rig, darn_pool_id pool, const darn_route& rule = {}) : rig_(rig), pool_(pool) {
    must(rig_.device().begin_route(std::make_shared<Route>(pool, rule)));
  }
  ~InPool() { EXPECT_TRUE(rig_.device().end_route(pool_).ok()); }
  InPool(const InPool&) = delete;
  InPool& operator=(const InPool&) = delete;

 private:
  Rig& rig_;
  darn_pool_id pool_;
};

inline darn_route capture_route(StreamHandle stream) {
  return {.for_capture = 1, .capture_stream = to_pointer(static_cast<Address>(stream))};
}

// Captures `body` on `stream` into a pool, of which the graph then holds one use.
template <typename Body>
void capture(Rig& rig, StreamHandle stream, darn_pool_id pool, Body body) {
  must(rig.device().retain_pool(pool, nullptr));
  const InPool routed(rig, pool, capture_route(stream));
  rig.gpu.begin_capture(stream);
  body();
  EXPECT_TRUE(rig.gpu.end_capture(stream));
}

inline std::uint64_t pool_of(Rig& rig, Range block) { return must(rig->find_block(block.begin)).pool.low; }

}  // namespace darn::testing
