#pragma once

#include <string>
#include <vector>

#include "driver/driver.hpp"

namespace darn::core {

// The part of NVIDIA's management library that lists a GPU's processes. The library comes with the driver,
// but its header only with a full toolkit, so the types are declared here. Each function returns 0 on
// success.
struct Nvml {
  struct Process {
    unsigned pid;
    unsigned long long bytes;
  };

  // Opens the library on the first call, and never closes it.
  static const Nvml& get();

  // Empty if the library is missing or will not say, as in many containers and under WSL.
  std::vector<ProcessMemory> processes(const std::string& pci_address) const;

  int (*find_device)(const char* pci_address, void** device) = nullptr;
  int (*list_processes)(void* device, unsigned* count, Process* processes) = nullptr;
};

}  // namespace darn::core
