#pragma once

#include "pools/heap_memory.hpp"

namespace darn::core {

// Note [Mixed blocks]
//
// The card often has room for most of a block that overflows, and each byte on the host slows every kernel
// that touches it. So such a block also takes what is left of the card, and gets a view of its own, in which
// those pages stand in for as many of its host pages.
//
// The block keeps all of its host memory, and so stays an ordinary block of the overflow pool for all other
// code. Its part on the card is a taken block in the default pool's arena of the same stream, which never
// becomes live. Both are reused in that stream's order, and the BlockLedger gives both back together.

// Moves the block in `on_host`, and returns its part on the card, which is at most `most` bytes. If too
// little of `card` is left, or if the driver refuses a step, it returns no block and leaves `on_host` as it
// is.
Taken mix_with_card(Call& call, HeapMemory& host, Taken& on_host, HeapMemory& card, Arena& arena,
                    std::size_t most) DARN_LOCKED;

}  // namespace darn::core
