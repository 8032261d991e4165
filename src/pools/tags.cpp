#include "pools/tags.hpp"

#include "base/system.hpp"
#include "base/text.hpp"

namespace darn::core {

Status Tags::begin(std::string_view name) {
  if (name.empty()) return {DARN_INVALID_ARGUMENT, "a tag needs a name"};
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = tags_.try_emplace(std::string(name));
  Tag& tag = entry->second;
  if (is_new) {
    tag.name = name;
    tag.pool = {kTagPools, tags_.size()};
  }
  scopes_[thread_serial()].push_back(&tag);
  ++open_scopes_;
  return {};
}

Status Tags::end() {
  const std::lock_guard lock(mutex_);
  const auto own = scopes_.find(thread_serial());
  if (own == scopes_.end()) return {DARN_INVALID_STATE, "this thread has begun no tag"};
  own->second.pop_back();
  if (own->second.empty()) scopes_.erase(own);
  --open_scopes_;
  return {};
}

const Tag* Tags::current() {
  if (!any_scope_is_open()) return nullptr;
  const std::lock_guard lock(mutex_);
  const auto own = scopes_.find(thread_serial());
  return own == scopes_.end() ? nullptr : own->second.back();
}

Result<Tag*> Tags::find(std::string_view name) {
  const std::lock_guard lock(mutex_);
  if (const auto found = tags_.find(name); found != tags_.end()) return &found->second;
  std::string known;
  for (const auto& [other, tag] : tags_) known += concat(known.empty() ? "; there are " : ", ", quote(other));
  return Status(DARN_INVALID_ARGUMENT, concat("there is no tag ", quote(name), known));
}

}  // namespace darn::core
