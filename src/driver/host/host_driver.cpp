#include "driver/host/host_driver.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "base/lock.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace darn::core {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// Offsets in the file are never reused; released pages become file holes.
class HostDevice final : public DriverDevice {
 public:
  HostDevice(Descriptor file, std::size_t capacity) : file_(std::move(file)), capacity_(capacity) {}

  Result<MemoryInfo> memory_info() override {
    const Guard lock(mutex_);
    return MemoryInfo{capacity_ - used_, capacity_};
  }

  HostCalls calls() {
    const Guard lock(mutex_);
    return calls_;
  }

  std::string name() override { return "host memory"; }
  std::string pci_address() override { return {}; }

  Result<PageFlags> page_support() override { return PageFlags{.exportable = true}; }
  const char* why_no_host_pages() const override { return nullptr; }
  Result<Address> reserve_addresses(std::size_t size) override { return map_aligned(size, PROT_NONE); }
  Status release_addresses(Range range) override {
    return check_system(munmap(to_pointer(range.begin), range.size()) == 0, "munmap");
  }

  Result<PageHandle> create_page(std::size_t size, PageFlags flags) override {
    const Guard lock(mutex_);
    if (!flags.on_host) DARN_TRY(check_room(size));
    DARN_TRY(check_system(ftruncate(file_.get(), static_cast<off_t>(file_size_ + size)) == 0, "ftruncate"));
    ++calls_.pages_created;
    const PageHandle handle =
        add_page({.offset = std::exchange(file_size_, file_size_ + size), .size = size});
    if (flags.on_host) {
      beyond_capacity_.insert(handle);
    } else {
      used_ += size;
    }
    return handle;
  }

  Status release_page(PageHandle handle) override {
    const Guard lock(mutex_);
    if (const SharedPage& page = pages_.at(handle); !page.file.is_open()) {
      DARN_TRY(check_system(fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                      static_cast<off_t>(page.offset), static_cast<off_t>(page.size)) == 0,
                            "fallocate"));
      if (beyond_capacity_.erase(handle) == 0) used_ -= page.size;
    }
    pages_.erase(handle);
    ++calls_.pages_released;
    return {};
  }

  Status map(Range range, PageHandle handle) override {
    const Guard lock(mutex_);
    ++calls_.pages_mapped;
    const SharedPage& page = pages_.at(handle);
    const int file = (page.file.is_open() ? page.file : file_).get();
    return check_system(mmap(to_pointer(range.begin), range.size(), PROT_NONE, MAP_SHARED | MAP_FIXED, file,
                             static_cast<off_t>(page.offset)) != MAP_FAILED,
                        "mmap");
  }

  Status grant_access(Range range) override {
    return check_system(mprotect(to_pointer(range.begin), range.size(), PROT_READ | PROT_WRITE) == 0,
                        "mprotect");
  }

  Status unmap(Range range) override {
    const Guard lock(mutex_);
    ++calls_.pages_unmapped;
    return check_system(
        mmap(to_pointer(range.begin), range.size(), PROT_NONE, kAnonymous | MAP_FIXED, -1, 0) != MAP_FAILED,
        "mmap");
  }

  Result<Address> allocate_segment(std::size_t size) override {
    const Guard lock(mutex_);
    DARN_TRY(check_room(size));
    DARN_LET(address, map_aligned(size, PROT_READ | PROT_WRITE));
    used_ += round_up(size, kAlignment);
    ++calls_.segments_allocated;
    return address;
  }

  Status free_segment(Range segment) override {
    const Guard lock(mutex_);
    DARN_TRY(release_addresses(segment));
    used_ -= segment.size();
    ++calls_.segments_freed;
    return {};
  }

  Status pin(Range /*range*/) override { return {}; }
  Status unpin(Range /*range*/) override { return {}; }
  Status enable_peer(DriverDevice& /*accessor*/) override { return {}; }

  Status copy(Address to, Address from, std::size_t size, StreamHandle /*stream*/) override {
    std::memmove(to_pointer(to), to_pointer(from), size);
    return {};
  }
  Status wait(StreamHandle /*stream*/) override { return {}; }

  Status fill(Range range, std::uint32_t word, StreamHandle /*stream*/) override {
    std::fill_n(static_cast<std::uint32_t*>(to_pointer(range.begin)), range.size() / sizeof word, word);
    return {};
  }

  Result<SharedPage> export_page(PageHandle handle, std::size_t size) override {
    const Guard lock(mutex_);
    Descriptor file(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0));
    DARN_TRY(check_system(file.is_open(), "fcntl"));
    return SharedPage{std::move(file), pages_.at(handle).offset, size};
  }

  Result<PageHandle> import_page(SharedPage page) override {
    const Guard lock(mutex_);
    return add_page(std::move(page));
  }

  Result<SegmentHandle> export_segment(Address /*segment*/) override { return private_segments(); }
  Result<Address> import_segment(const SegmentHandle& /*handle*/) override { return private_segments(); }
  Status close_segment(Address /*segment*/) override { return private_segments(); }

  Result<StreamHandle> create_stream() override { return StreamHandle{++streams_}; }
  Status destroy_stream(StreamHandle /*stream*/) override { return {}; }
  Result<StreamInfo> inspect(StreamHandle stream) override {
    return StreamInfo{.id = static_cast<std::uint64_t>(stream)};
  }
  bool is_capturing(StreamHandle /*stream*/) override { return false; }
  Result<CaptureFrontier> capture_frontier(StreamHandle /*stream*/) override { return CaptureFrontier{}; }
  Result<std::vector<GraphNode>> dependencies(GraphNode /*node*/) override {
    return std::vector<GraphNode>();
  }

  Result<Event> create_event() override { return Event{1}; }
  Status destroy_event(Event /*event*/) override { return {}; }
  Status record_event(Event /*event*/, StreamHandle /*stream*/) override { return {}; }
  Result<bool> finished(Event /*event*/) override { return true; }
  bool has_fence() const override { return true; }
  Status record_fence(Event /*event*/) override { return {}; }
  Status synchronize() override { return {}; }

 private:
  static Status private_segments() {
    return {DARN_UNAVAILABLE, "the host backend cannot share plain segments"};
  }

  PageHandle add_page(SharedPage page) DARN_REQUIRES(mutex_) {
    return pages_.emplace(PageHandle{++page_count_}, std::move(page)).first->first;
  }

  Status check_room(std::size_t size) const DARN_REQUIRES(mutex_) {
    if (size <= capacity_ - used_) return {};
    return {DARN_OUT_OF_MEMORY, concat("the host backend is limited to ", format_bytes(capacity_))};
  }

  const Descriptor file_;
  const std::size_t capacity_;
  std::atomic<std::uintptr_t> streams_{0};
  Mutex mutex_{Rank::kLeaf};
  std::unordered_set<PageHandle> beyond_capacity_ DARN_GUARDED_BY(mutex_);  // those of PageFlags::on_host
  HostCalls calls_ DARN_GUARDED_BY(mutex_);
  std::size_t used_ DARN_GUARDED_BY(mutex_) = 0;
  std::size_t file_size_ DARN_GUARDED_BY(mutex_) = 0;
  std::uint64_t page_count_ DARN_GUARDED_BY(mutex_) = 0;
  std::unordered_map<PageHandle, SharedPage> pages_
      DARN_GUARDED_BY(mutex_);  // only imported pages have a file of their own
};

class HostDriver final : public Driver {
 public:
  explicit HostDriver(std::size_t capacity) : capacity_(capacity) {}

  const char* name() const override { return "host"; }
  int device_count() const override { return 1; }
  bool has_context(int /*ordinal*/) override { return true; }
  std::optional<int> current_device() override { return 0; }

  Result<std::unique_ptr<DriverDevice>> open(int /*ordinal*/) override {
    Descriptor file(memfd_create("darn", MFD_CLOEXEC));
    DARN_TRY(check_system(file.is_open(), "memfd_create"));
    return std::unique_ptr<DriverDevice>(std::make_unique<HostDevice>(std::move(file), capacity_));
  }

 private:
  std::size_t capacity_;
};

}  // namespace

std::unique_ptr<Driver> make_host_driver(std::size_t capacity) {
  return std::make_unique<HostDriver>(capacity);
}

std::optional<HostCalls> host_calls(DriverDevice& device) {
  auto* const host = dynamic_cast<HostDevice*>(&device);
  if (host == nullptr) return std::nullopt;
  return host->calls();
}

}  // namespace darn::core
