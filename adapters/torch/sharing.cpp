// Other processes and other devices.

#include <string_view>

#include "allocator.hpp"

namespace darn::torch {

caching::ShareableHandle Allocator::shareIpcHandle(void* block) {
  const SharedBlock shared = translated([block] { return export_block(block); });
  return {static_cast<ptrdiff_t>(shared.offset),
          {reinterpret_cast<const char*>(shared.handle), shared.handle_size}};
}

// PyTorch's own allocator sends a version byte, then 'c' and the driver's handle, or 'e' and a format of its
// own.
std::shared_ptr<void> Allocator::getIpcDevPtr(std::string handle) {
  std::string_view bytes = handle;
  if (bytes.size() == 2 + sizeof(cudaIpcMemHandle_t) && bytes[1] == 'c') {
    bytes.remove_prefix(2);
  } else {
    TORCH_CHECK(
        bytes.size() == sizeof(cudaIpcMemHandle_t) || bytes.size() < 2 || bytes[1] != 'e',
        "darn cannot import a tensor from PyTorch's expandable segments; run the sender under darn too, "
        "or with expandable_segments:False");
  }
  return translated([bytes] { return Device(current_device()).import(bytes.data(), bytes.size()); });
}

void Allocator::enablePeerAccess(DeviceIndex device, DeviceIndex peer) {
  translated([&] { Device(device).enable_peer_access(peer); });
}

// Without peer access, the plain copy refuses mapped memory of two devices.
cudaError_t Allocator::memcpyAsync(void* destination, int destination_device, const void* source,
                                   int source_device, size_t size, cudaStream_t stream, bool peer_access) {
  if (peer_access || destination_device == source_device)
    return cudaMemcpyAsync(destination, source, size, cudaMemcpyDeviceToDevice, stream);
  return cudaMemcpyPeerAsync(destination, destination_device, source, source_device, size, stream);
}

}  // namespace darn::torch
