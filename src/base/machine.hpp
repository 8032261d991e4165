#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace darn::core {

// What Linux says about this machine's memory. `root` is where /proc and /sys are.

struct HostMemory {
  std::size_t total = 0;
  std::size_t available = 0;  // counting caches that the kernel can drop
  bool in_container = false;  // a control group's limit leaves less than the machine does
  std::size_t lockable = 0;   // what is available without swap, where page-locked memory cannot go
};

// Both sizes are kMaxRequest where nothing can be read.
HostMemory host_memory(const std::string& root = "");

// How many processes of this job its launcher has started on this machine; 1 if no launcher says.
std::size_t local_ranks();

bool is_numa_node(int node);

// Empty on a machine with one node.
std::optional<int> numa_node_near(std::string_view pci_address, const std::string& root = "");

// Names the limit that has most likely refused to pin `size` more bytes beside `pinned`, and the remedy.
std::string likely_limit(std::size_t size, std::size_t pinned, const HostMemory& memory);

}  // namespace darn::core
