#include "driver/cuda/nvml.hpp"

#include <climits>

#include "driver/vendor.hpp"

namespace darn::core {
namespace {

Result<Nvml> load_nvml() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return Status(DARN_UNAVAILABLE, "there is no management library");
  Nvml nvml;
  int (*start)() = nullptr;
  DARN_TRY(bind_symbol(library, start, "nvmlInit_v2"));
  DARN_TRY(bind_symbol(library, nvml.find_device, "nvmlDeviceGetHandleByPciBusId_v2"));
  // This is the first version of the function. The struct of the later ones differs between drivers.
  DARN_TRY(bind_symbol(library, nvml.list_processes, "nvmlDeviceGetComputeRunningProcesses"));
  if (start() != 0) return Status(DARN_UNAVAILABLE, "the management library does not start");
  return nvml;
}

}  // namespace

const Nvml& Nvml::get() {
  static const Nvml nvml = [] {
    const Result<Nvml> loaded = load_nvml();
    return loaded.ok() ? *loaded : Nvml{};
  }();
  return nvml;
}

std::vector<ProcessMemory> Nvml::processes(const std::string& pci_address) const {
  constexpr unsigned kMostProcesses = 1024;
  constexpr unsigned long long kUnknownBytes = ULLONG_MAX;
  void* device = nullptr;
  std::vector<Process> listed(kMostProcesses);
  unsigned count = kMostProcesses;
  if (find_device == nullptr || find_device(pci_address.c_str(), &device) != 0 ||
      list_processes(device, &count, listed.data()) != 0)
    return {};
  listed.resize(count);
  std::vector<ProcessMemory> found;
  for (const Process& process : listed) {
    if (process.bytes != kUnknownBytes) found.push_back({static_cast<int>(process.pid), process.bytes});
  }
  return found;
}

}  // namespace darn::core
