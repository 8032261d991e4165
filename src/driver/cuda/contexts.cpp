#include "driver/cuda/contexts.hpp"

#include <vector>

#include "base/units.hpp"

namespace darn::core {
namespace {

thread_local int open_context_scopes = 0;

}  // namespace

bool ContextScope::is_open() { return open_context_scopes > 0; }

ContextScope::ContextScope(const CudaLibrary& cuda, CUcontext context) : cuda_(cuda) {
  ++open_context_scopes;
  CUcontext current = nullptr;
  cuda_.cuCtxGetCurrent(&current);
  pushed_ = current != context && cuda_.cuCtxPushCurrent(context) == CUDA_SUCCESS;
  relaxed_ = cuda_.cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS;
}

ContextScope::~ContextScope() {
  if (relaxed_) cuda_.cuThreadExchangeStreamCaptureMode(&mode_);
  CUcontext popped = nullptr;
  if (pushed_) cuda_.cuCtxPopCurrent(&popped);
  --open_context_scopes;
}

// Asking the default stream for its context would invalidate a capture on any blocking stream.
Result<CUcontext> OtherContexts::notice(CUstream stream) {
  CUcontext context = nullptr;
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    DARN_TRY(DARN_CUDA(cuCtxGetCurrent, &context));
  } else if (cuda_.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS) {
    const ContextScope scope(cuda_, primary_);  // some drivers want a current context
    DARN_TRY(DARN_CUDA(cuStreamGetCtx, stream, &context));
  }
  if (context == nullptr || context == primary_) return primary_;

  const ContextScope scope(cuda_, context);
  CUdevice device = 0;
  Id id = 0;
  if (cuda_.cuCtxGetDevice(&device) != CUDA_SUCCESS || device != device_) return primary_;
  DARN_TRY(DARN_CUDA(cuCtxGetId, context, &id));
  DARN_TRY(remember(context, id));
  return context;
}

// `context` is current.
Status OtherContexts::remember(CUcontext context, Id id) {
  const Guard lock(mutex_);
  if (known_.contains(id) || green_.contains(id)) return {};
  DARN_LET(green, is_current_context_green());
  if (green) {
    green_.insert(id);
    return {};
  }
  Known known{.context = context};
  DARN_TRY(DARN_CUDA(cuEventCreate, &known.fence, CU_EVENT_DISABLE_TIMING));
  if (Status status = DARN_CUDA(cuMemHostAlloc, &known.sentinel, 1, 0); !status.ok()) {
    cuda_.cuEventDestroy(known.fence);
    return status;
  }
  known.sentinel_id = buffer_id(known.sentinel);
  known_[id] = known;
  return {};
}

Result<bool> OtherContexts::is_current_context_green() const {
  if (cuda_.get_green_context == nullptr) return false;
  CUstream probe = nullptr;
  void* green = nullptr;
  DARN_TRY(DARN_CUDA(cuStreamCreate, &probe, CU_STREAM_NON_BLOCKING));
  cuda_.get_green_context(probe, &green);
  cuda_.cuStreamDestroy(probe);
  return green != nullptr;
}

// 0 if the driver does not know the address.
OtherContexts::Id OtherContexts::buffer_id(void* address) const {
  Id id = 0;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
  void* value = &id;
  cuda_.cuPointerGetAttributes(1, &attribute, &value, to_address(address));
  return id;
}

// `act` runs without the lock, since it may wait for the GPU.
template <typename Act>
Status OtherContexts::for_each(Act act) {
  std::vector<Known> alive;
  {
    const Guard lock(mutex_);
    std::erase_if(known_, [this](const auto& entry) {
      return buffer_id(entry.second.sentinel) != entry.second.sentinel_id;
    });
    for (const auto& [id, known] : known_) alive.push_back(known);
  }
  for (const Known& known : alive) {
    const ContextScope scope(cuda_, known.context);
    DARN_TRY(act(known));
  }
  return {};
}

Status OtherContexts::record_fences() {
  return for_each([this](const Known& known) {
    return cuda_.check(cuda_.record_context_event(known.context, known.fence), "cuCtxRecordEvent");
  });
}

Result<bool> OtherContexts::fences_finished() {
  bool finished = true;
  DARN_TRY(for_each([&](const Known& known) {
    const CUresult result = cuda_.cuEventQuery(known.fence);
    finished = finished && result == CUDA_SUCCESS;
    return result == CUDA_ERROR_NOT_READY ? Status() : cuda_.check(result, "cuEventQuery");
  }));
  return finished;
}

Status OtherContexts::synchronize() {
  return for_each(
      [this](const Known& /*current*/) { return cuda_.check(cuda_.cuCtxSynchronize(), "cuCtxSynchronize"); });
}

bool OtherContexts::has_blocking_capture() {
  bool found = false;
  for_each([&](const Known& /*current*/) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    found = found || cuda_.cuStreamIsCapturing(nullptr, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    return Status();
  }).ignore();
  return found;
}

}  // namespace darn::core
