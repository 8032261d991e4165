#pragma once

// What the backends of the GPU vendors have in common.

#include <dlfcn.h>

#include <algorithm>

#include "base/text.hpp"
#include "driver/driver.hpp"

namespace darn::core {

// Looks up one entry point of a vendor's library. `advice` ends the message if it is missing.
template <typename Function>
Status bind_symbol(void* library, Function*& function, const char* symbol, const char* advice = "") {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  if (function != nullptr) return {};
  return {DARN_UNAVAILABLE, concat("the GPU driver lacks ", symbol, advice)};
}

// The name that a vendor's header turns `symbol` into, which may carry a version.
#define DARN_SYMBOL_NAME(symbol) DARN_SYMBOL_TEXT(symbol)
#define DARN_SYMBOL_TEXT(symbol) #symbol

template <typename Pointer, typename Handle>
Pointer to_native(Handle handle) {
  return static_cast<Pointer>(to_pointer(static_cast<Address>(handle)));
}

template <typename Node>
std::vector<GraphNode> to_nodes(const Node* nodes, std::size_t count) {
  std::vector<GraphNode> converted(count);
  std::transform(nodes, nodes + count, converted.begin(),
                 [](Node node) { return GraphNode{to_address(node)}; });
  return converted;
}

// `read` takes a buffer and its size, and returns whether it has filled it.
template <typename Read>
std::string read_text(Read read) {
  std::array<char, 256> text{};
  return read(text.data(), static_cast<int>(text.size()) - 1) ? text.data() : "";
}

inline Status check_granularity(std::size_t granularity) {
  if (granularity != 0 && kGranule % granularity == 0) return {};
  return {DARN_UNAVAILABLE, concat("the device maps memory in units of ", format_bytes(granularity))};
}

inline Status no_peer_access(int accessor, int owner) {
  return {DARN_UNAVAILABLE, concat("GPU ", accessor, " cannot access GPU ", owner)};
}

}  // namespace darn::core
