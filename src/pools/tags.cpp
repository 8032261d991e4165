#include "pools/tags.hpp"

#include "base/text.hpp"
#include "observe/pool_ids.hpp"

namespace darn::core {
namespace {

// A plain pointer, because a thread may still allocate after its destructors have run.
thread_local const BegunTag* innermost_tag = nullptr;

}  // namespace

Tags::~Tags() {
  while (current() != nullptr) end().ignore();
}

Status Tags::begin(std::string_view name) {
  if (name.empty()) return {DARN_INVALID_ARGUMENT, "a tag needs a name"};
  const Guard lock(mutex_);
  const auto [entry, is_new] = tags_.try_emplace(std::string(name));
  Tag& tag = entry->second;
  if (is_new) {
    tag.name = name;
    tag.pool = {kOwnPools, tags_.size()};
  }
  innermost_tag = &*nestings_.insert({this, &tag, innermost_tag}).first;
  scopes_.begin_for_thread();
  return {};
}

Status Tags::end() {
  if (current() == nullptr) return {DARN_INVALID_STATE, "this thread has begun no tag"};
  innermost_tag = innermost_tag->outer;
  scopes_.end_for_thread(true);
  return {};
}

const Tag* Tags::current() const {
  const BegunTag* begun = innermost_tag;
  return begun != nullptr && begun->owner == this ? begun->tag : nullptr;
}

Result<Tag*> Tags::find(std::string_view name) {
  const Guard lock(mutex_);
  if (const auto found = tags_.find(name); found != tags_.end()) return &found->second;
  std::string known;
  for (const auto& [other, tag] : tags_) known += concat(known.empty() ? "; there are " : ", ", quote(other));
  return Status(DARN_INVALID_ARGUMENT, concat("there is no tag ", quote(name), known));
}

}  // namespace darn::core
