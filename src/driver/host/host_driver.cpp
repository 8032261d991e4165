#include "driver/host/host_driver.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <system_error>
#include <unordered_map>

#include "base/text.hpp"

namespace darn::core {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

Status check(bool succeeded, const char* call) {
  if (succeeded) return {};
  const int error = errno;
  return {error == ENOMEM ? DARN_OUT_OF_MEMORY : DARN_DRIVER_ERROR,
          concat(call, " failed: ", std::generic_category().message(error))};
}

Result<Address> map_aligned(std::size_t size, int protection) {
  void* mapped = mmap(nullptr, size + kGranule, protection, kAnonymous, -1, 0);
  DARN_TRY(check(mapped != MAP_FAILED, "mmap"));
  const Range whole = Range::sized(to_address(mapped), size + kGranule);
  const Range kept = Range::sized(round_up(whole.begin, kGranule), size);
  if (kept.begin != whole.begin) munmap(mapped, kept.begin - whole.begin);
  munmap(to_pointer(kept.end), whole.end - kept.end);
  return kept.begin;
}

// A page's handle is its offset in the file. Offsets are never reused; released pages become file holes.
class HostDevice final : public Device {
 public:
  HostDevice(int file, std::size_t capacity) : file_(file), capacity_(capacity) {}
  ~HostDevice() override { close(file_); }

  Result<MemoryInfo> memory_info() override {
    const std::lock_guard lock(mutex_);
    return MemoryInfo{capacity_ - used_, capacity_};
  }

  Result<PageFlags> page_support() override { return PageFlags{}; }
  Result<Address> reserve_addresses(std::size_t size) override { return map_aligned(size, PROT_NONE); }
  Status release_addresses(Range range) override {
    return check(munmap(to_pointer(range.begin), range.size()) == 0, "munmap");
  }

  Result<PageHandle> create_page(std::size_t size, PageFlags /*flags*/) override {
    const std::lock_guard lock(mutex_);
    DARN_TRY(check_room(size));
    DARN_TRY(check(ftruncate(file_, static_cast<off_t>(file_size_ + size)) == 0, "ftruncate"));
    const PageHandle page{file_size_};
    page_sizes_[page] = size;
    file_size_ += size;
    used_ += size;
    return page;
  }

  Status release_page(PageHandle page) override {
    const std::lock_guard lock(mutex_);
    const std::size_t size = page_sizes_.at(page);
    DARN_TRY(check(fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(page),
                             static_cast<off_t>(size)) == 0,
                   "fallocate"));
    page_sizes_.erase(page);
    used_ -= size;
    return {};
  }

  Status map(Range range, PageHandle page) override {
    return check(mmap(to_pointer(range.begin), range.size(), PROT_NONE, MAP_SHARED | MAP_FIXED, file_,
                      static_cast<off_t>(page)) != MAP_FAILED,
                 "mmap");
  }

  Status grant_access(Range range) override {
    return check(mprotect(to_pointer(range.begin), range.size(), PROT_READ | PROT_WRITE) == 0, "mprotect");
  }

  Status unmap(Range range) override {
    return check(
        mmap(to_pointer(range.begin), range.size(), PROT_NONE, kAnonymous | MAP_FIXED, -1, 0) != MAP_FAILED,
        "mmap");
  }

  Result<Address> allocate_segment(std::size_t size) override {
    const std::lock_guard lock(mutex_);
    DARN_TRY(check_room(size));
    DARN_LET(address, map_aligned(size, PROT_READ | PROT_WRITE));
    used_ += size;
    return address;
  }

  Status free_segment(Range segment) override {
    const std::lock_guard lock(mutex_);
    DARN_TRY(release_addresses(segment));
    used_ -= segment.size();
    return {};
  }

  Result<StreamHandle> create_stream() override { return StreamHandle{++streams_}; }
  Status destroy_stream(StreamHandle /*stream*/) override { return {}; }
  Result<StreamInfo> inspect(StreamHandle stream) override {
    return StreamInfo{.id = static_cast<std::uint64_t>(stream)};
  }
  bool is_capturing(StreamHandle /*stream*/) override { return false; }

  Result<Event> create_event() override { return Event{1}; }
  Status destroy_event(Event /*event*/) override { return {}; }
  Status record(Event /*event*/, StreamHandle /*stream*/) override { return {}; }
  Result<bool> finished(Event /*event*/) override { return true; }
  bool has_fence() const override { return true; }
  Status record_fence(Event /*event*/) override { return {}; }
  Status synchronize() override { return {}; }

 private:
  Status check_room(std::size_t size) const {
    if (size <= capacity_ - used_) return {};
    return {DARN_OUT_OF_MEMORY, concat("the host backend is limited to ", format_bytes(capacity_))};
  }

  const int file_;
  const std::size_t capacity_;
  std::atomic<std::uintptr_t> streams_{0};
  std::mutex mutex_;
  std::size_t used_ = 0;
  std::size_t file_size_ = 0;
  std::unordered_map<PageHandle, std::size_t> page_sizes_;
};

class HostDriver final : public Driver {
 public:
  explicit HostDriver(std::size_t capacity) : capacity_(capacity) {}

  const char* name() const override { return "host"; }
  int device_count() const override { return 1; }

  Result<std::unique_ptr<Device>> open(int /*ordinal*/) override {
    const int file = memfd_create("darn", MFD_CLOEXEC);
    DARN_TRY(check(file >= 0, "memfd_create"));
    return std::unique_ptr<Device>(std::make_unique<HostDevice>(file, capacity_));
  }

 private:
  std::size_t capacity_;
};

}  // namespace

std::unique_ptr<Driver> make_host_driver(std::size_t capacity) {
  return std::make_unique<HostDriver>(capacity);
}

}  // namespace darn::core
