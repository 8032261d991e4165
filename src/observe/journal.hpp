#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/descriptor.hpp"
#include "base/lock.hpp"
#include "base/result.hpp"
#include "base/units.hpp"
#include "darn/types.h"

namespace darn::core {

// Every event of a process, for `darn run --report` and `--trace`. Each is written at once, so that nothing
// is lost however the process dies. A journal with a gap would mislead, so it ends for good at the first line
// that it cannot or may not write. Thread-safe.
//
// The format is private to the launcher. The first line is "darn journal 1 " and an `Ending`. The others are:
//
//   ACTION DEVICE ADDRESS SIZE STREAM POOL STACK MICROSECONDS [LABEL]   an event, with its action's number
//   stack NUMBER                    then a tab before each frame
//   label NUMBER                    then a tab and the label's text
//   pages DEVICE ADDRESS SIZE ...   the homes of the device's newest block
//   limit DEVICE BYTES              the limit at the device's newest failure
//   scratch DEVICE                  the operator that allocated the device's last freed block also freed it
//   room DEVICE BYTES               what the device had free when darn opened it
//   trim DEVICE                     the program asked for a trim
//   round                           since an overflow, a step of the job's first optimizer has ended
//
// POOL is 0 for the default pool, 2 for the overflow pool and 1 for any other.
//
// The Python package adds lines of its own, which darn/_explain/journals.py describes.
class Journal {
 public:
  // Starts the file in `folder` that is named after this process. It will hold at most `limit` bytes.
  static Result<std::unique_ptr<Journal>> open(const std::string& folder, std::size_t limit);
  Journal(Descriptor file, std::size_t limit) : limit_(limit), file_(std::move(file)) {}

  darn_callbacks callbacks();

  // Captures the calling thread's stack, which the journal names in that thread's next events. It calls the
  // stack writer, so no lock may be held.
  void note_stack();

  void write_lines(std::string_view lines);

  // See darn/private.h.
  static void label_request(const char* label);
  static void mark_operator(bool enters);

  // Says which heap ranges lie behind a stitched block. Call it right after the block's event, under the same
  // hold of the device lock.
  void note_homes(int device, std::span<const Range> homes);

 private:
  enum class Ending : char { kNone = '-', kLimit = 'L', kLowDisk = 'D', kFailedWrite = 'W' };

  using Numbers = std::unordered_map<std::string, std::size_t>;

  void write_event(const darn_event& event);
  std::size_t number_of(std::string text, const char* word, Numbers& known) DARN_REQUIRES(mutex_);
  void append(std::string_view lines) DARN_REQUIRES(mutex_);
  bool disk_is_low() DARN_REQUIRES(mutex_);
  void end(Ending ending, const std::string& cause) DARN_REQUIRES(mutex_);

  const std::size_t limit_;
  Mutex mutex_{Rank::kLeaf};
  Descriptor file_ DARN_GUARDED_BY(mutex_);
  std::size_t written_ DARN_GUARDED_BY(mutex_) = 0;
  std::size_t next_look_at_disk_ DARN_GUARDED_BY(mutex_) = 0;
  Numbers stacks_ DARN_GUARDED_BY(mutex_);
  Numbers labels_ DARN_GUARDED_BY(mutex_);
};

}  // namespace darn::core
