/* darn's C interface. Every function is thread-safe, and none throws.
 *
 * A call that fails changes nothing, and darn_last_error() then describes the failure. */
#ifndef DARN_DARN_H
#define DARN_DARN_H

#include "darn/types.h"

#ifdef __cplusplus
#define DARN_API extern "C" __attribute__((visibility("default")))
#define DARN_NOEXCEPT noexcept
#else
#define DARN_API extern
#define DARN_NOEXCEPT
#endif

/* NOLINTBEGIN(modernize-redundant-void-arg): this header is C. */

/* The library's version, such as "1.2.3". */
DARN_API const char* darn_version(void) DARN_NOEXCEPT;

/* The message of this thread's last failed call. Valid until its next failure. */
DARN_API const char* darn_last_error(void) DARN_NOEXCEPT;

/* Applies settings such as "strategy:segments,limit:80%" on top of those in DARN_CONFIG. It does not touch
 * the driver, and must come before any call below. */
DARN_API darn_status darn_configure(const char* settings) DARN_NOEXCEPT;

DARN_API darn_status darn_device_count(int* count) DARN_NOEXCEPT;

/* ---- Blocks ---- */

/* Allocates `size` bytes for work on `stream`, which belongs to `device`. The address is a multiple of 512.
 * Size 0 gives null. */
DARN_API darn_status darn_allocate(int device, size_t size, darn_stream stream, void** block) DARN_NOEXCEPT;

/* Frees a block in the order of the stream that it was allocated on. Work already queued there may still use
 * it. Null is harmless. */
DARN_API darn_status darn_free(void* block) DARN_NOEXCEPT;

/* Notes that `stream`, of `device`, uses the block. Once freed, the block is reused only after all work
 * queued on that stream up to the free has finished. */
DARN_API darn_status darn_record_stream(void* block, int device, darn_stream stream) DARN_NOEXCEPT;

/* Describes the live block that contains `pointer`. For an interior pointer this looks at every block. */
DARN_API darn_status darn_find_block(const void* pointer, darn_block_info* info) DARN_NOEXCEPT;

/* ---- Streams ---- */

/* Makes a promise about a stream; see darn_vouch. It covers the stream's earlier blocks too. */
DARN_API darn_status darn_vouch_stream(int device, darn_stream stream, darn_vouch promise) DARN_NOEXCEPT;

/* Ends that promise; call it before destroying the stream. It also gives up the memory that darn keeps for
 * graphs captured on the stream without an announcement. */
DARN_API darn_status darn_retire_stream(int device, darn_stream stream) DARN_NOEXCEPT;

/* Announce a stream capture on `device`: call the first before it begins and the second after it ends. In
 * between, darn does nothing that would invalidate it. Announcements nest. */
DARN_API darn_status darn_begin_capture(int device) DARN_NOEXCEPT;
DARN_API darn_status darn_end_capture(int device) DARN_NOEXCEPT;

/* ---- Devices ---- */

/* Gives idle memory back to the driver. Waits for the device if there is any, except during a capture. */
DARN_API darn_status darn_trim(int device) DARN_NOEXCEPT;

/* Limit the memory that darn holds from the driver. Memory already held above the limit stays until it is
 * trimmed. SIZE_MAX, or a fraction of 1, lifts the limit. */
DARN_API darn_status darn_set_limit(int device, size_t bytes) DARN_NOEXCEPT;
DARN_API darn_status darn_set_limit_fraction(int device, double fraction) DARN_NOEXCEPT;

DARN_API darn_status darn_get_device_info(int device, darn_device_info* info) DARN_NOEXCEPT;

/* None of these three touches a device that darn has not used; its statistics are all zero. */
DARN_API darn_status darn_get_stats(int device, darn_stats* stats) DARN_NOEXCEPT;
DARN_API darn_status darn_reset_peaks(int device) DARN_NOEXCEPT;
DARN_API darn_status darn_reset_totals(int device) DARN_NOEXCEPT;

/* NOLINTEND(modernize-redundant-void-arg) */
#endif
