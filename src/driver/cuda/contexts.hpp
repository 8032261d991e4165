#pragma once

#include <map>
#include <set>

#include "base/lock.hpp"
#include "driver/cuda/cuda_library.hpp"

namespace darn::core {

// Makes a context current, and lets the thread make calls that another thread's capture would otherwise
// forbid. A failure here shows in the call that follows.
class ContextScope {
 public:
  ContextScope(const CudaLibrary& cuda, CUcontext context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  static bool is_open();  // on this thread

 private:
  const CudaLibrary& cuda_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool pushed_ = false;
  bool relaxed_ = false;
};

// The contexts that other libraries have created on one GPU, as PyCUDA does. Their work can use darn's
// memory, but a fence or a wait on the primary context does not cover it. The driver cannot list contexts, so
// this class remembers each one that a caller is seen to use. Thread-safe.
class OtherContexts {
 public:
  OtherContexts(const CudaLibrary& cuda, CUdevice device, CUcontext primary)
      : cuda_(cuda), device_(device), primary_(primary) {}

  // Returns the context in which the calling thread's work on `stream` runs, and remembers it. That is the
  // primary context if the thread has none on this GPU.
  Result<CUcontext> notice(CUstream stream);

  // Each of these acts on every remembered context that still exists.
  Status record_fences();
  Result<bool> fences_finished();
  Status synchronize();
  bool has_blocking_capture();

 private:
  using Id = unsigned long long;

  // A destroyed context must not be passed to the driver, but its owner does not tell darn when it destroys
  // one. So darn allocates `sentinel` in the context, and the driver frees that together with the context. It
  // is safe to ask for the buffer id of any address, and if the id is no longer `sentinel_id`, the context is
  // gone.
  struct Known {
    CUcontext context = nullptr;
    CUevent fence = nullptr;
    void* sentinel = nullptr;
    Id sentinel_id = 0;
  };

  Status remember(CUcontext context, Id id);
  Result<bool> is_current_context_green() const;
  Id buffer_id(void* address) const;
  template <typename Act>
  Status for_each(Act act);

  const CudaLibrary& cuda_;
  const CUdevice device_;
  CUctx_st* const primary_;
  Mutex mutex_{Rank::kLeaf};
  std::map<Id, Known> known_ DARN_GUARDED_BY(mutex_);
  std::set<Id> green_ DARN_GUARDED_BY(mutex_);  // parts of the primary context, whose fences cover them
};

}  // namespace darn::core
