#include "ipc/importer.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"

namespace darn::core {

Importer::Importer(Gate& gate, Timeline& timeline, std::chrono::milliseconds patience)
    : gate_(gate),
      timeline_(timeline),
      device_(timeline.device()),
      patience_(patience),
      subscriptions_(patience, [this](const Secret& exporter, const std::vector<Secret>* tokens) {
        return recall(exporter, tokens);
      }) {}

Importer::~Importer() {
  subscriptions_.end_all();
  for (const Import& import : imports_) unmap(import);
}

Result<Address> Importer::import(std::string_view handle) {
  const Gate::Pass pass(gate_);
  if (PagesHandle::is_drivers(handle)) return import_segment(handle);
  DARN_LET(pages, PagesHandle::decode(handle));
  return import_pages(pages);
}

Result<Address> Importer::import_segment(std::string_view handle) {
  const Guard lock(mutex_);
  auto import = std::ranges::find(imports_, handle, &Import::segment_handle);
  if (import == imports_.end()) {
    SegmentHandle bytes;
    handle.copy(bytes.data(), bytes.size());
    DARN_LET(base, device_.import_segment(bytes));
    import = imports_.insert(imports_.begin(),
                             {.segment_handle = std::string(handle), .segment = base, .is_mapped = true});
  }
  ++import->users;
  ++import->openings[import->segment].count;
  return import->segment;
}

// The exporter may be slow to answer, so the lock is released meanwhile. The import is listed before that, so
// that a recall cannot miss it. If another thread has mapped the same pages by then, this thread uses that
// mapping, and its own goes. Pages that this process has open can be opened again even if the exporter is
// gone.
Result<Address> Importer::import_pages(const PagesHandle& handle) {
  const auto find_mapped = [&]() DARN_REQUIRES(mutex_) {
    return std::ranges::find_if(imports_, [&](const Import& known) {
      return known.is_mapped && known.handle.token == handle.token &&
             known.handle.exporter == handle.exporter;
    });
  };
  Lock lock(mutex_);
  auto import = find_mapped();
  const bool is_new = import == imports_.end();
  if (is_new)
    import =
        imports_.insert(imports_.begin(), {.handle = handle, .may_stay = true, .serial = ++last_serial_});
  const bool was_open = !import->openings.empty();
  ++import->users;

  Secret subscription{};
  Status status = unlocked(lock, [&]() -> Status {
    DARN_LET(found, subscriptions_.subscribe(handle.exporter));
    subscription = found;
    return is_new ? map_pages(subscription, *import) : confirm(handle, subscription);
  });
  if (!status.ok() || subscription == Secret{}) import->may_stay = false;
  if (was_open) status = {};
  if (status.ok() && is_new) status = device_.grant_access(import->addresses);
  if (const auto earlier = find_mapped(); status.ok() && is_new && earlier != imports_.end()) {
    --import->users;
    import->may_stay = false;
    ++(import = earlier)->users;
  }
  const std::size_t whole = import->addresses.size();
  if (status.ok() && (handle.offset >= whole || handle.size > whole - handle.offset))
    status = {DARN_INVALID_ARGUMENT, "the handle is damaged: its block lies outside its pages"};

  const Address base = import->addresses.begin + handle.offset;
  if (status.ok()) {
    import->is_mapped = true;
    Opening& opening = import->openings[base];
    opening = {std::max(opening.size, handle.size == 0 ? whole : handle.size), opening.count + 1};
    imports_.splice(imports_.begin(), imports_, import);
  } else {
    --import->users;
    import->may_stay = import->may_stay && import->is_mapped;
  }
  if (is_new || !status.ok()) unmap_unwanted(timeline_.finished());
  DARN_TRY(std::move(status));
  return base;
}

// An exporter that takes no subscriptions does not know this request either.
Status Importer::confirm(const PagesHandle& handle, const Secret& subscription) {
  if (subscription == Secret{}) return {};
  DARN_LET(channel, Channel::connect(handle.exporter, patience_));
  DARN_TRY(channel.send_request({handle.token, subscription, ImportRequest::Kind::kConfirm}));
  DARN_LET(refusal, channel.receive_refusal());
  return refusal ? Status(DARN_UNAVAILABLE, *refusal) : Status();
}

Status Importer::map_pages(const Secret& subscription, Import& import) {
  DARN_LET(channel, Channel::connect(import.handle.exporter, patience_));
  Address end = 0;
  do {
    DARN_TRY(channel.send_request({import.handle.token, subscription}));
    DARN_LET(batch, channel.receive_batch());
    if (import.addresses.empty()) {
      DARN_LET(base, device_.reserve_addresses(batch.total_bytes));
      import.addresses = Range::sized(base, batch.total_bytes);
      end = base;
    }
    for (SharedPage& shared : batch.pages) {
      const Range mapping = Range::sized(end, shared.size);
      if (mapping.empty() || !import.addresses.contains(mapping))
        return {DARN_UNAVAILABLE, "the exporter's pages do not add up"};
      DARN_LET(page, device_.import_page(std::move(shared)));
      DARN_TRY(device_.map(mapping, import.pages.emplace_back(page)));
      end = import.mappings.emplace_back(mapping).end;
    }
  } while (end < import.addresses.end);
  return {};
}

std::optional<DriverListener::Allocation> Importer::find(Address address) {
  const Guard lock(mutex_);
  for (const Import& import : imports_) {
    if (!import.is_mapped || !import.addresses.contains(address)) continue;
    for (const auto& [base, opening] : import.openings) {
      if (Range::sized(base, opening.size).contains(address))
        return DriverListener::Allocation{base, opening.size, import.serial};
    }
  }
  return std::nullopt;
}

// The last close waits even if the import stays mapped. The exporter may reuse the memory as soon as it hears
// of the close, and the driver's own close waits too.
Status Importer::close(Address base) {
  const Gate::Pass pass(gate_);
  {
    const Guard lock(mutex_);
    const auto import =
        std::ranges::find_if(imports_, [base](const Import& known) { return known.openings.contains(base); });
    if (import == imports_.end())
      return {DARN_INVALID_POINTER, concat(format_address(base), " is not the base of an open import")};
    if (--import->openings[base].count == 0) import->openings.erase(base);
    import->closed_in = timeline_.now();
    if (--import->users > 0) return {};
    bound_cache();
  }
  unmap_closed().ignore();  // the import is closed all the same, and a trim tries again
  return {};
}

// Each mapping costs the driver a little memory, and each import a little time here.
void Importer::bound_cache() {
  constexpr std::size_t kMostImports = 4096;
  constexpr std::size_t kMostMappings = 32768;
  std::size_t count = 0;
  std::size_t mappings = 0;
  for (Import& import : imports_) {
    if (import.users > 0) continue;
    mappings += import.mappings.size();
    if (++count > kMostImports || mappings > kMostMappings) import.may_stay = false;
  }
}

Status Importer::unmap_closed() {
  Epoch finished = timeline_.finished();
  Lock lock(mutex_);
  if (std::ranges::any_of(
          imports_, [&](const Import& known) { return known.users == 0 && known.closed_in > finished; })) {
    DARN_TRY(unlocked(lock, [this] { return timeline_.synchronize().take_status(); }));
    finished = timeline_.finished();
  }
  unmap_unwanted(finished);
  return cleanup_.retry();
}

// Runs on a subscription's thread, which must not wait for the device. It takes a fence only for an import
// whose close could not wait, because of a capture. Without `tokens`, it recalls everything of that exporter.
std::vector<Secret> Importer::recall(const Secret& exporter, const std::vector<Secret>* tokens) {
  const Gate::Pass pass(gate_);
  const std::set<Secret> wanted =
      tokens == nullptr ? std::set<Secret>() : std::set(tokens->begin(), tokens->end());
  const auto is_recalled = [&](const Import& import) {
    return import.handle.exporter == exporter && (tokens == nullptr || wanted.contains(import.handle.token));
  };
  Lock lock(mutex_);
  Epoch closed = kClean;
  for (Import& import : imports_) {
    import.may_stay = import.may_stay && !is_recalled(import);
    if (!import.may_stay && import.users == 0) closed = std::max(closed, import.closed_in);
  }
  poll_for(lock, std::chrono::milliseconds(100),
           [&] { return timeline_.finished(closed) >= closed || !timeline_.can_advance(kAnyStream); });
  unmap_unwanted(timeline_.finished());
  std::set<Secret> mapped;
  for (const Import& import : imports_) {
    if (is_recalled(import)) mapped.insert(import.handle.token);
  }
  return {mapped.begin(), mapped.end()};
}

void Importer::unmap_unwanted(Epoch finished) {
  std::erase_if(imports_, [&](const Import& import) DARN_REQUIRES(mutex_) {
    if (import.users > 0 || import.may_stay || import.closed_in > finished) return false;
    unmap(import);
    return true;
  });
}

void Importer::unmap(const Import& import) {
  if (import.segment != 0)
    cleanup_.run([this, segment = import.segment] { return device_.close_segment(segment); });
  for (const Range mapping : import.mappings)
    cleanup_.run([this, mapping] { return device_.unmap(mapping); });
  for (const PageHandle page : import.pages)
    cleanup_.run([this, page] { return device_.release_page(page); });
  if (!import.addresses.empty())
    cleanup_.run([this, addresses = import.addresses] { return device_.release_addresses(addresses); });
}

Status Importer::grant_access_again() {
  const Guard lock(mutex_);
  for (const Import& import : imports_) {
    if (import.is_mapped && !import.addresses.empty()) DARN_TRY(device_.grant_access(import.addresses));
  }
  return {};
}

}  // namespace darn::core
