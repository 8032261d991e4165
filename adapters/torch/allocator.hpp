#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

namespace darn::torch {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

// PyTorch's CUDA allocator interface, translated to darn's. It holds no policy.
class Allocator final : public caching::CUDAAllocator {
 public:
  explicit Allocator(std::string name) : name_(std::move(name)) {}

  // blocks.cpp
  c10::DataPtr allocate(size_t size) override;
  c10::DeleterFnPtr raw_deleter() const override;
  void* raw_alloc(size_t size) override;
  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override;
  void raw_delete(void* block) override;
  void copy_data(void* destination, const void* source, size_t size) const override;
  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& pointer, c10::cuda::CUDAStream stream) override;
  void* getBaseAllocation(void* block, size_t* size) override;

  // devices.cpp
  std::string name() override { return name_; }
  void init(int device_count) override;
  bool initialized() override { return device_count_ > 0; }
  void emptyCache(MempoolId_t pool) override;
  double getMemoryFraction(DeviceIndex device) override;
  void setMemoryFraction(double fraction, DeviceIndex device) override;
  void cacheInfo(DeviceIndex device, size_t* largest) override;
  caching::DeviceStats getDeviceStats(DeviceIndex device) override;
  void resetAccumulatedStats(DeviceIndex device) override;
  void resetPeakStats(DeviceIndex device) override;
  cudaError_t memcpyAsync(void* destination, int destination_device, const void* source, int source_device,
                          size_t size, cudaStream_t stream, bool peer_access) override;

  bool isEnabled() const override { return true; }
  bool isHistoryEnabled() override { return false; }
  void enable(bool value) override {
    if (!value) unsupported("switching the cache off");
  }
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override {
    unsupported("snapshots");
  }
  caching::SnapshotInfo snapshot(MempoolId_t, bool) override { unsupported("snapshots"); }
  void recordHistory(bool enabled, caching::CreateContextFn, size_t, caching::RecordContext, bool,
                     const std::vector<std::string>&) override {
    if (enabled) unsupported("memory history");
  }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver) override { unsupported("observers"); }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker) override { unsupported("trace trackers"); }
  void beginAllocateToPool(DeviceIndex, MempoolId_t, std::function<bool(cudaStream_t)>) override {
    unsupported("CUDA graphs and memory pools");
  }
  void endAllocateToPool(DeviceIndex, MempoolId_t) override { unsupported("CUDA graphs and memory pools"); }
  void releasePool(DeviceIndex, MempoolId_t) override { unsupported("CUDA graphs and memory pools"); }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex, MempoolId_t) override {
    unsupported("pool checkpoints");
  }
  caching::CheckpointDelta setCheckpointPoolState(DeviceIndex,
                                                  std::shared_ptr<caching::AllocatorState>) override {
    unsupported("pool checkpoints");
  }
  caching::ShareableHandle shareIpcHandle(void*) override { unsupported("sharing between processes"); }
  std::shared_ptr<void> getIpcDevPtr(std::string) override { unsupported("sharing between processes"); }
  void enablePeerAccess(DeviceIndex, DeviceIndex) override { unsupported("peer access"); }

 private:
  [[noreturn]] static void unsupported(const char* feature) {
    C10_THROW_ERROR(NotImplementedError, c10::str("darn does not support ", feature, " yet"));
  }

  const std::string name_;
  std::atomic<int> device_count_{0};
};

}  // namespace darn::torch
