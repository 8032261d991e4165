// Follows PyTorch's operators and autograd nodes for `darn run --report`. It uses the profiler's observers,
// which, unlike hooks on modules or a dispatch mode, change nothing that torch.compile or autograd can see.
//
// Autograd numbers the nodes that a thread makes, and a backward pass reports each node with that thread and
// number. That links a block of the backward pass to the forward call behind it.

#include "operators.hpp"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "darn/private.h"

namespace darn::torch {
namespace {

// The origins of the latest nodes. It has no lock, so that a forked worker cannot inherit one that is held.
class NodeOrigins {
 public:
  void keep(std::uint64_t thread, std::uint64_t node, Origin origin) {
    Slot& slot = slot_of(thread, node);
    slot.origin.store(origin, std::memory_order_relaxed);
    slot.key.store(key_of(thread, node), std::memory_order_release);
  }
  Origin find(std::uint64_t thread, std::uint64_t node) {
    const Slot& slot = slot_of(thread, node);
    return slot.key.load(std::memory_order_acquire) == key_of(thread, node) ? slot.origin.load() : Origin{};
  }

 private:
  struct Slot {
    std::atomic<std::uint64_t> key{0};
    std::atomic<Origin> origin{Origin{}};
  };

  static std::uint64_t key_of(std::uint64_t thread, std::uint64_t node) { return thread << 44U ^ node; }
  Slot& slot_of(std::uint64_t thread, std::uint64_t node) {
    constexpr std::uint64_t kBetweenThreads = 324'023;  // the golden section of the slots
    return slots_[(thread * kBetweenThreads + node) % slots_.size()];
  }

  std::array<Slot, 1U << 19U> slots_;
};

NodeOrigins* node_origins = nullptr;
FindOrigin origin_finder = nullptr;

struct Running {
  Activity activity;
  std::optional<std::uint64_t> first_node;  // the next node's number when the innermost call began
  bool in_operator = false;
};

thread_local Running running;

// Only calls that begin and end in order on one thread get a scope.
struct CallScope : at::ObserverContext {
  Running outer = running;
};

Activity current_activity() {
  Activity activity = running.activity;
  activity.is_recorded |= running.first_node && at::sequence_number::peek() > *running.first_node;
  return activity;
}

void keep_origin(std::uint64_t first_node, std::uint64_t end) {
  if (first_node == end) return;
  const Origin origin = origin_finder(running.activity);
  for (std::uint64_t node = first_node; node < end; ++node)
    node_origins->keep(at::RecordFunction::currentThreadId(), node, origin);
}

// The engine's call around a node also covers the node's hooks, and the sums of its results. A call that is
// none of ATen's but has a node's number is a custom function or operator.
std::unique_ptr<at::ObserverContext> begin_call(const at::RecordFunction& call) {
  constexpr std::string_view kEvaluation = "autograd::engine::evaluate_function: ";
  if (running.in_operator) return nullptr;
  const std::string_view name = call.name();
  const bool is_operator = name.starts_with("aten::");
  if (!is_operator && !name.starts_with(kEvaluation) && call.seqNr() < 0) return nullptr;

  auto scope = std::make_unique<CallScope>();
  if (name.starts_with(kEvaluation)) {
    running = {.activity = {.node = call.name() + kEvaluation.size()}};
    return scope;
  }
  running = {current_activity(), at::sequence_number::peek(), is_operator};
  if (is_operator) {
    darn_private_mark_operator(1);
  } else {
    const auto node = static_cast<std::uint64_t>(call.seqNr());
    keep_origin(node, node + 1);
  }
  return scope;
}

void end_call(const at::RecordFunction& /*call*/, at::ObserverContext* scope) {
  if (scope == nullptr) return;
  if (running.in_operator && running.first_node) {
    darn_private_mark_operator(0);
    keep_origin(*running.first_node, at::sequence_number::peek());
  }
  running = static_cast<CallScope*>(scope)->outer;
}

// It reads the pointer without the checks that would copy a lazy clone, or refuse a fake tensor.
std::uintptr_t storage_of(const void* tensor_impl) {
  const c10::Storage& storage = static_cast<const c10::TensorImpl*>(tensor_impl)->unsafe_storage();
  if (!storage) return 0;
  return reinterpret_cast<std::uintptr_t>(
      storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get());
}

std::unique_ptr<at::ObserverContext> begin_node(const at::RecordFunction& call) {
  running.activity.forward =
      node_origins->find(call.forwardThreadId(), static_cast<std::uint64_t>(call.seqNr()));
  if (std::string_view(call.name()) != "torch::autograd::AccumulateGrad") return nullptr;
  for (const c10::IValue& input : call.inputs()) {
    if (const std::uintptr_t address = input.isTensor() ? storage_of(input.unsafeToTensorImpl()) : 0)
      darn_private_write_journal(("gradient " + std::to_string(address) + "\n").c_str());
  }
  return nullptr;
}

}  // namespace
}  // namespace darn::torch

extern "C" [[gnu::visibility("default")]] const darn::torch::Operators* darn_torch_follow_operators(
    darn::torch::FindOrigin find_origin) {
  using namespace darn::torch;
  node_origins = new NodeOrigins;
  origin_finder = find_origin;
  at::addGlobalCallback(at::RecordFunctionCallback(begin_call, end_call).scopes({at::RecordScope::FUNCTION}));
  at::addGlobalCallback(
      at::RecordFunctionCallback(begin_node).needsInputs(true).scopes({at::RecordScope::BACKWARD_FUNCTION}));
  static constexpr Operators kOperators{current_activity, storage_of};
  return &kOperators;
}
