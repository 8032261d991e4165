// The calls that ask about an allocation, or share one. They make darn's blocks look like cudaMalloc's.

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cstdio>

#include "real_driver.hpp"
#include "sightings.hpp"

namespace darn::tap {
namespace {

using Allocation = core::DriverListener::Allocation;
using Answer = core::DriverListener::Answer;

bool find(CUdeviceptr address, Allocation* found) {
  return listener() != nullptr && listener()->find_allocation(address, found);
}

CUresult to_result(Answer answer, CUresult refusal) {
  if (answer == Answer::kOutOfMemory) return CUDA_ERROR_OUT_OF_MEMORY;
  return answer == Answer::kDone ? CUDA_SUCCESS : refusal;
}

bool is_about_allocation(CUpointer_attribute attribute) {
  return attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR || attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE ||
         attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID ||
         attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
}

// The driver calls an overflowed block host memory, but the CPU cannot touch it. A library that believed the
// driver would refuse the block, or crash.
void disguise_overflow(unsigned count, const CUpointer_attribute* attributes, void* const* values,
                       CUdeviceptr address) {
  for (unsigned i = 0; i < count && listener() != nullptr; ++i) {
    const bool says_host = attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE &&
                           *static_cast<unsigned*>(values[i]) == CU_MEMORYTYPE_HOST;
    if (!says_host && attributes[i] != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) continue;
    if (const int device = listener()->device_overflowing_at(address); device >= 0)
      *static_cast<int*>(values[i]) = says_host ? static_cast<int>(CU_MEMORYTYPE_DEVICE) : device;
  }
}

// Rewrites the driver's answers. Other attributes, which some programs ask for at every call, cost no lookup.
void correct(unsigned count, const CUpointer_attribute* attributes, void* const* values,
             CUdeviceptr address) {
  disguise_overflow(count, attributes, values, address);
  Allocation found;
  if (std::none_of(attributes, attributes + count, is_about_allocation) || !find(address, &found)) return;
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) {
      *static_cast<CUdeviceptr*>(values[i]) = found.base;
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) {
      *static_cast<size_t*>(values[i]) = found.size;
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID) {
      *static_cast<unsigned long long*>(values[i]) = found.id;
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE) {
      *static_cast<bool*>(values[i]) = found.exportable;  // the driver has zeroed the rest of its answer
    }
  }
}

// A process may be sent one of darn's handles before it has used darn. Any call that needs the driver starts
// it.
void start_darn() {
  void* library = load_beside("libdarn.so.1");
  auto* const count_devices = reinterpret_cast<unsigned (*)(int*)>(
      library == nullptr ? nullptr : dlsym(library, "darn_device_count"));
  if (int count = 0; count_devices != nullptr) count_devices(&count);
  if (listener() == nullptr)
    std::fputs(
        "darn: cannot open another process's memory, because darn does not listen to the tap here; "
        "`darn doctor` says why\n",
        stderr);
}

CUresult open(Symbol symbol, CUdeviceptr* address, const CUipcMemHandle& handle, unsigned flags) {
  const auto bytes = std::bit_cast<core::SegmentHandle>(handle);
  if (address == nullptr || !std::equal(core::kHandleMagic.begin(), core::kHandleMagic.end(), bytes.begin()))
    return call(symbol, address, handle, flags);
  CUdevice device = 0;
  if (const CUresult result = call("cuCtxGetDevice", &device); result != CUDA_SUCCESS) return result;
  if (listener() == nullptr) start_darn();
  if (listener() == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  std::uintptr_t base = 0;
  const Answer answer = listener()->open_allocation(device, bytes, &base);
  if (answer == Answer::kDone) *address = base;
  return to_result(answer, CUDA_ERROR_INVALID_HANDLE);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these have the driver's names.

DARN_TAP(cuMemGetAddressRange_v2, CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  const CUresult result = call("cuMemGetAddressRange_v2", base, size, address);
  if (Allocation found; result == CUDA_SUCCESS && find(address, &found)) {
    if (base != nullptr) *base = found.base;
    if (size != nullptr) *size = found.size;
  }
  return result;
}

DARN_TAP(cuPointerGetAttribute, void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const CUresult result = call("cuPointerGetAttribute", value, attribute, address);
  if (result == CUDA_SUCCESS) correct(1, &attribute, &value, address);
  return result;
}

DARN_TAP(cuPointerGetAttributes, unsigned count, CUpointer_attribute* attributes, void** values,
         CUdeviceptr address) {
  const CUresult result = call("cuPointerGetAttributes", count, attributes, values, address);
  if (result == CUDA_SUCCESS) correct(count, attributes, values, address);
  return result;
}

// NCCL and SGLang use this call to tell mapped memory from cudaMalloc's. If it succeeded, they would take the
// page that it returns for the whole range that the tap reports.
DARN_TAP(cuMemRetainAllocationHandle, CUmemGenericAllocationHandle* page, void* address) {
  if (Allocation found; find(reinterpret_cast<CUdeviceptr>(address), &found)) return CUDA_ERROR_INVALID_VALUE;
  return call("cuMemRetainAllocationHandle", page, address);
}

DARN_TAP(cuIpcGetMemHandle, CUipcMemHandle* handle, CUdeviceptr address) {
  core::SegmentHandle bytes{};
  const Answer answer = listener() == nullptr || handle == nullptr
                            ? Answer::kNotMine
                            : listener()->export_allocation(address, &bytes);
  if (answer == Answer::kNotMine) return call("cuIpcGetMemHandle", handle, address);
  if (answer == Answer::kDone) *handle = std::bit_cast<CUipcMemHandle>(bytes);
  return to_result(answer, CUDA_ERROR_INVALID_VALUE);
}

DARN_TAP(cuIpcOpenMemHandle, CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return open("cuIpcOpenMemHandle", address, handle, flags);
}
DARN_TAP(cuIpcOpenMemHandle_v2, CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return open("cuIpcOpenMemHandle_v2", address, handle, flags);
}

DARN_TAP(cuIpcCloseMemHandle, CUdeviceptr address) {
  const Answer answer = listener() == nullptr ? Answer::kNotMine : listener()->close_allocation(address);
  if (answer == Answer::kNotMine) return call("cuIpcCloseMemHandle", address);
  return to_result(answer, CUDA_ERROR_INVALID_VALUE);
}

// NOLINTEND(readability-identifier-naming)

}  // namespace darn::tap
