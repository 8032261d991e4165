#include "base/machine.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <limits>

#include "base/text.hpp"

namespace darn::core {
namespace {

// The number that follows `key` at the start of a line; with no key, the file's first word.
std::optional<std::size_t> read_number(const std::string& path, std::string_view key = {}) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  for (std::string word; !key.empty() && file >> word && word != key;) {
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  long long number = 0;
  if (!(file >> number) || number < 0) return std::nullopt;
  return static_cast<std::size_t>(number);
}

struct GroupFiles {
  std::string_view marker;  // in /proc/self/cgroup, just before the group's path
  const char* mount;
  const char* limit;
  const char* usage;
  std::array<const char*, 2> caches;
};

constexpr std::array<GroupFiles, 2> kGroupVersions{{
    {"0::", "/sys/fs/cgroup", "/memory.max", "/memory.current", {"active_file", "inactive_file"}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "/memory.limit_in_bytes",
     "/memory.usage_in_bytes",
     {"total_active_file", "total_inactive_file"}},
}};

void apply_group(HostMemory& memory, const std::string& folder, const GroupFiles& files) {
  const std::optional<std::size_t> limit = read_number(folder + files.limit);
  if (!limit || *limit >= memory.total) return;
  std::size_t used = read_number(folder + files.usage).value_or(0);
  for (const char* cache : files.caches) {
    used -= std::min(used, read_number(folder + "/memory.stat", cache).value_or(0));
  }
  const std::size_t left = *limit - std::min(*limit, used);
  memory = {*limit, std::min(memory.available, left), memory.in_container || left < memory.available,
            std::min(memory.lockable, left)};
}

}  // namespace

HostMemory host_memory(const std::string& root) {
  const auto read = [&](const char* key, std::size_t unknown) {
    return read_number(root + "/proc/meminfo", key).value_or(unknown / kKiB) * kKiB;
  };
  HostMemory memory{.total = read("MemTotal:", kMaxRequest), .lockable = read("MemAvailable:", kMaxRequest)};
  memory.available = memory.lockable + read("SwapFree:", 0);

  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (const GroupFiles& files : kGroupVersions) {
      const std::size_t marker = line.find(files.marker);
      if (marker == std::string::npos) continue;
      // Every ancestor's limit applies, and a container may see its own group as the root.
      const std::string path = line.substr(marker + files.marker.size()) + "/";
      for (std::size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
        apply_group(memory, concat(root, files.mount, path.substr(0, end)), files);
      }
    }
  }
  return memory;
}

// The innermost launcher comes first. Slurm's value lists the counts of all nodes, as in "8(x2),4".
std::size_t local_ranks() {
  for (const char* variable : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE",
                               "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"}) {
    constexpr long kMost = 4096;
    const char* value = std::getenv(variable);
    if (const long ranks = value == nullptr ? 0 : std::strtol(value, nullptr, 10); ranks > 0)
      return static_cast<std::size_t>(std::min(ranks, kMost));
  }
  return 1;
}

bool is_numa_node(int node) {
  return access(concat("/sys/devices/system/node/node", node).c_str(), F_OK) == 0;
}

std::optional<int> numa_node_near(std::string_view pci_address, const std::string& root) {
  std::string online;
  std::ifstream(root + "/sys/devices/system/node/online") >> online;
  if (online.find_first_of(",-") == std::string::npos) return std::nullopt;
  const auto node = read_number(concat(root, "/sys/bus/pci/devices/", to_lower(pci_address), "/numa_node"));
  return node ? std::optional(static_cast<int>(*node)) : std::nullopt;
}

std::string likely_limit(std::size_t size, std::size_t pinned, const HostMemory& memory) {
  const std::string left = concat(format_bytes(memory.available), " of ", format_bytes(memory.total));
  if (size > memory.available) {
    return memory.in_container
               ? concat("The container's memory limit leaves ", left, "; raise it, or pin less.")
               : concat("The machine has ", left, " left; pin less.");
  }
  if (rlimit locked{}; getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur < size + pinned) {
    return concat("The likely limit is that on locked memory, ", format_bytes(locked.rlim_cur),
                  "; raise it with `ulimit -l unlimited` or Docker's `--ulimit memlock=-1`.");
  }
  return concat("Locked memory is not limited and ", left,
                " is left, so the likely limit is the GPU driver's, or the IOMMU's.");
}

}  // namespace darn::core
