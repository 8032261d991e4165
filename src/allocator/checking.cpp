// What a device does for its checker; see Note [Checking].

#include "allocator/device_allocator.hpp"

namespace darn::core {

// A replay writes to a graph's memory unannounced, and a sleeping tag loses its poison.
bool DeviceAllocator::is_checked(const Arena& arena) const {
  return checker_ && is_default(arena.pool->id) && !arena.stream.captured;
}

// A host that runs far ahead of the device would hold back all of its memory, so it waits.
Status DeviceAllocator::check_before_request(Lock& lock, const Arena& arena) {
  DARN_TRY(checker_->poison_freed(lock, arena));
  release_checked(false);
  if (!checker_->is_far_over_limit() || timeline_.may_be_capturing()) return {};
  if (!timeline_.takes_fences()) return drain(lock);
  poll_for(lock, 4 * settings_.pending_patience,
           [&] { return release_checked(false), !checker_->is_far_over_limit(); });
  return {};
}

Status DeviceAllocator::admit_checked(Call& call, Taken taken, std::size_t requested) {
  Status status = checker_->admit(*taken.arena, *taken.block, requested, std::move(call.stack));
  const std::lock_guard lock(taken.arena->lock);
  if (status.ok()) {
    notes_on(*taken.arena, *taken.block);
  } else {
    taken.arena->space->give(taken.block, timeline_.now());
  }
  return status;
}

void DeviceAllocator::release_checked(bool all) {
  if (!checker_) return;
  for (Block* block : checker_->take_finished(all))
    finish_free(*notes_.at(block).arena, block, nullptr, true);
}

bool DeviceAllocator::note_use(Address address, const Stream& user) {
  Call call(*this, {}, true);
  const Block* block = find_live(address).block;
  if (block != nullptr && checker_) checker_->note_use(*block, user, std::move(call.stack));
  return block != nullptr;
}

Status DeviceAllocator::verify() {
  if (!checker_) return {};
  DARN_TRY(timeline_.synchronize().take_status());
  const Lock lock(mutex_);
  return checker_->verify_all();
}

}  // namespace darn::core
