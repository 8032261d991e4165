// Uses darn through cuda::mr's type-erased references, of whichever CCCL it is compiled with.
#include <cstdint>
#include <cstdio>
#include <darn/cuda_mr.hpp>

#if __has_include(<rmm/resource_ref.hpp>)
#include <rmm/resource_ref.hpp>
using Reference = rmm::device_async_resource_ref;
#elif CCCL_VERSION >= 3001000
using Reference = cuda::mr::resource_ref<cuda::mr::device_accessible>;
#else
using Reference = cuda::mr::async_resource_ref<cuda::mr::device_accessible>;
#endif

int main() {
  constexpr std::size_t kAlignment = 1 << 16;
  darn::DeviceResource resource(0);
  Reference reference(resource);
  const cuda::stream_ref stream{cudaStream_t{nullptr}};
  void* first = resource.allocate_sync(100);
#if CCCL_VERSION >= 3001000
  void* aligned = reference.allocate(stream, 100, kAlignment);
  reference.deallocate(stream, aligned, 100, kAlignment);
#else
  void* aligned = reference.allocate_async(100, kAlignment, stream);
  reference.deallocate_async(aligned, 100, kAlignment, stream);
#endif
  resource.deallocate_sync(first, 100);

  const darn_gauge blocks = darn::Device(0).stats().live_blocks.all;
  std::printf("%ld allocated, %ld left, offset %zu\n", blocks.added, blocks.current,
              reinterpret_cast<std::uintptr_t>(aligned) % kAlignment);
}
