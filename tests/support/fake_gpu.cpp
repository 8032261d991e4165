#include "support/fake_gpu.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace darn::testing {

FakeGpu::FakeGpu(int ordinal, Options options)
    : ordinal_(ordinal), options_(options), next_address_(static_cast<Address>(ordinal + 1) << 52) {
  streams_[StreamHandle::kDefault] = {};
}

void FakeGpu::complain(const std::string& what) { complaints_.push_back(what); }

Status FakeGpu::enter(const std::string& call) {
  ++calls_[call];
  if (failing_.contains(call) || failing_.contains("*"))
    return {DARN_DRIVER_ERROR, call + " is not permitted"};
  if (!countdown_ || (*countdown_)-- > 0) return {};
  countdown_.reset();
  return {injected_code_, call + " failed by injection"};
}

FakeGpu::StreamState& FakeGpu::stream_state(StreamHandle stream) {
  if (const auto found = streams_.find(stream); found != streams_.end()) return found->second;
  complain("a destroyed stream was passed to the driver");
  return streams_[StreamHandle::kDefault];
}

StreamHandle FakeGpu::create_stream() {
  const std::lock_guard lock(mutex_);
  if (dead_handles_.empty()) dead_handles_.push_back(StreamHandle{0x1000 + 16 * next_id_});
  const StreamHandle handle = dead_handles_.back();
  dead_handles_.pop_back();
  streams_[handle].id = next_id_++;
  return handle;
}

void FakeGpu::destroy_stream(StreamHandle stream) {
  std::unique_lock lock(mutex_);
  const bool is_watched = watched_.erase(stream) > 0;
  lock.unlock();
  if (is_watched && !listener->stream_will_end(ordinal_, stream)) return;
  lock.lock();
  streams_.erase(stream);
  dead_handles_.push_back(stream);
}

std::vector<Range> FakeGpu::resolve(Range range) {
  std::vector<Range> bytes;
  for (Address at = range.begin; at < range.end;) {
    const auto after = mappings_.upper_bound(at);
    const Mapping* mapping = after == mappings_.begin() ? nullptr : &std::prev(after)->second;
    if (mapping == nullptr || !mapping->addresses.contains(at) || !mapping->accessible) {
      complain(concat("address ", format_address(at), " is not mapped and accessible"));
      break;
    }
    if (mapping->pinned && !mapping->addresses.contains(range)) complain("a copy spans two pinned ranges");
    const Range part = mapping->addresses.within({at, range.end});
    const Range piece = Range::sized(mapping->bytes.begin + (at - mapping->addresses.begin), part.size());
    if (bytes.empty() || bytes.back().end != piece.begin) bytes.push_back(piece);
    bytes.back().end = piece.end;
    at = part.end;
  }
  return bytes;
}

std::vector<Range> FakeGpu::physical(Range range) {
  const std::lock_guard lock(mutex_);
  return resolve(range);
}

bool FakeGpu::peer_can_access(Range range) {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(mappings_, [&](const auto& entry) {
    return !entry.second.addresses.overlaps(range) || entry.second.open_to_peer;
  });
}

void FakeGpu::launch(StreamHandle stream, Range range) {
  const std::lock_guard lock(mutex_);
  StreamState& state =
      stream_state(stream == StreamHandle::kDefault ? other_default_stream_.value_or(stream) : stream);
  std::vector<Range> bytes = resolve(range);
  if (state.capture != 0) {
    const GraphNode node{next_id_++};
    nodes_[node] = std::exchange(state.frontier, {node});
    return;
  }
  state.known[state.id] = ++issued_[state.id];
  unfinished_.push_back({state.id, issued_[state.id], range, std::move(bytes)});
}

void FakeGpu::wait_for(StreamHandle waiter, StreamHandle awaited) {
  const std::lock_guard lock(mutex_);
  if (const StreamState& source = stream_state(awaited); source.capture != 0 && waiter != awaited) {
    stream_state(waiter).capture = source.capture;
    std::ranges::copy(source.frontier, std::back_inserter(stream_state(waiter).frontier));
    return;
  }
  Clock& known = stream_state(waiter).known;
  for (const auto& [id, count] : stream_state(awaited).known) known[id] = std::max(known[id], count);
}

void FakeGpu::expect_usable(StreamHandle stream, Range range) {
  const std::lock_guard lock(mutex_);
  Clock& known = stream_state(stream).known;
  const std::vector<Range> bytes = resolve(range);
  for (const Work& work : unfinished_) {
    if (known[work.stream] >= work.number) continue;
    for (const Range mine : bytes) {
      if (std::ranges::none_of(work.bytes, [&](Range theirs) { return mine.overlaps(theirs); })) continue;
      complain(concat("memory at ", format_address(range.begin),
                      " was reused under unfinished work of stream ", work.stream));
      return;
    }
  }
}

bool FakeGpu::is_done(const Clock& clock) const {
  return std::ranges::all_of(clock, [&](const auto& entry) {
    const auto done = done_.find(entry.first);
    return entry.second <= (done == done_.end() ? 0 : done->second);
  });
}

void FakeGpu::complete(const Clock& clock) {
  for (const auto& [id, count] : clock) done_[id] = std::max(done_[id], count);
  std::erase_if(unfinished_, [&](const Work& work) { return work.number <= done_[work.stream]; });
}

void FakeGpu::finish(StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  complete(stream_state(stream).known);
}

void FakeGpu::finish_all() {
  const std::lock_guard lock(mutex_);
  complete(issued_);
}

void FakeGpu::begin_capture(StreamHandle stream) {
  if (listener != nullptr) listener->capture_is_near(ordinal_, stream);
  std::unique_lock lock(mutex_);
  if (listener != nullptr) seen_captures_.insert(stream);
  lock.unlock();
  if (listener != nullptr) listener->capture_will_begin(ordinal_);
  lock.lock();
  stream_state(stream).capture = next_id_++;
  lock.unlock();
  if (listener != nullptr) listener->capture_has_begun(ordinal_, stream);
}

bool FakeGpu::end_capture(StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  StreamState& state = stream_state(stream);
  const std::uint64_t capture = state.capture;
  for (auto& [handle, member] : streams_) {
    if (member.capture != capture) continue;
    member.capture = 0;
    seen_captures_.erase(handle);
    member.frontier.clear();
  }
  return !std::exchange(state.invalidated, false);
}

void FakeGpu::destroy_graphs() {
  const std::lock_guard lock(mutex_);
  graph_tokens_.clear();
}

bool FakeGpu::has_graphs() {
  const std::lock_guard lock(mutex_);
  return !graph_tokens_.empty();
}

void FakeGpu::use_other_context(bool on) {
  const std::optional<StreamHandle> stream = on ? std::optional(create_stream()) : std::nullopt;
  const std::lock_guard lock(mutex_);
  other_default_stream_ = stream;
}

bool FakeGpu::invalidate_captures(const char* by) {
  bool any = false;
  for (auto& [handle, state] : streams_) {
    if (state.capture != 0) any = state.invalidated = true;
  }
  if (any) complain(concat(by, " invalidated a capture"));
  return any;
}

Result<Range> FakeGpu::take_memory(std::size_t size, bool on_host) {
  std::size_t& used = on_host ? host_in_use_ : in_use_;
  if (size > (on_host ? options_.host_capacity.value_or(0) : options_.capacity) - used)
    return Status(DARN_OUT_OF_MEMORY, on_host ? "the fake host is full" : "the fake device is full");
  used += size;
  return Range::sized(std::exchange(next_byte_, next_byte_ + size) + (on_host ? kHostBytes : 0), size);
}

// Addresses are never reused, so a stale one cannot pass for valid.
Address FakeGpu::take_addresses(std::size_t size) {
  return std::exchange(next_address_, next_address_ + round_up(size, kGranule));
}

std::vector<std::string> FakeGpu::take_complaints() {
  const std::lock_guard lock(mutex_);
  return std::exchange(complaints_, {});
}

std::size_t FakeGpu::host_bytes_in_use() {
  const std::lock_guard lock(mutex_);
  return host_in_use_;
}

std::size_t FakeGpu::bytes_on_host(Range range) {
  std::size_t sum = 0;
  for (const Range bytes : physical(range)) sum += bytes.begin >= kHostBytes ? bytes.size() : 0;
  return sum;
}

std::size_t FakeGpu::bytes_in_use() {
  const std::lock_guard lock(mutex_);
  return in_use_;
}

std::size_t FakeGpu::bytes_pinned_by(const std::vector<Range>& bytes) {
  const std::lock_guard lock(mutex_);
  std::set<Range> touched;
  for (const auto& [address, mapping] : mappings_) {
    const auto touches = [whole = mapping.bytes](Range part) { return whole.overlaps(part); };
    if (mapping.bytes.begin < kHostBytes && std::ranges::any_of(bytes, touches))
      touched.insert(mapping.bytes);
  }
  std::size_t total = 0;
  for (const Range whole : touched) total += whole.size();
  return total;
}

std::function<bool()> FakeGpu::watch(StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  return [this, clock = stream_state(stream).known] {
    const std::lock_guard later(mutex_);
    return is_done(clock);
  };
}

std::size_t FakeGpu::resources() {
  const std::lock_guard lock(mutex_);
  return pages_.size() + mappings_.size() + reservations_.size() + events_.size();
}

std::size_t FakeGpu::calls() {
  const std::lock_guard lock(mutex_);
  std::size_t total = 0;
  for (const auto& [name, count] : calls_) total += count;
  return total;
}

std::size_t FakeGpu::calls(const std::string& name) {
  const std::lock_guard lock(mutex_);
  return calls_[name];
}

void FakeGpu::fail_after(std::size_t skipped, darn_status code) {
  const std::lock_guard lock(mutex_);
  countdown_ = skipped;
  injected_code_ = code;
}

bool FakeGpu::disarm() {
  const std::lock_guard lock(mutex_);
  return !std::exchange(countdown_, std::nullopt).has_value();
}

void FakeGpu::stop_failing() {
  const std::lock_guard lock(mutex_);
  failing_.clear();
}

void FakeGpu::always_fail(const std::string& name) {
  const std::lock_guard lock(mutex_);
  failing_.insert(name);
}

}  // namespace darn::testing
