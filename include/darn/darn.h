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
 * the driver. Once a call that needs the driver has been made, only `limit`, `headroom`, `overflow`,
 * `plain_blocks` and `plain_graphs` can still change. */
DARN_API darn_status darn_configure(const char* settings) DARN_NOEXCEPT;

/* Calls `visit` with each setting in force, as darn_configure() would read it. It does not touch the driver.
 */
DARN_API darn_status darn_visit_settings(void (*visit)(void* user, const char* key, const char* value),
                                         void* user) DARN_NOEXCEPT;

DARN_API darn_status darn_device_count(int* count) DARN_NOEXCEPT;

/* ---- Blocks ---- */

/* Allocates `size` bytes for work on `stream`, which belongs to `device`. The address is a multiple of 512.
 * Size 0 gives null. */
DARN_API darn_status darn_allocate(int device, size_t size, darn_stream stream, void** block) DARN_NOEXCEPT;

/* As darn_allocate(), at an address that an earlier block of the same pool had and that is idle now. */
DARN_API darn_status darn_allocate_at(int device, size_t size, darn_stream stream, void* block) DARN_NOEXCEPT;

/* Frees a block in the order of the stream that it was allocated on. Work already queued there may still use
 * it. Null is harmless. */
DARN_API darn_status darn_free(void* block) DARN_NOEXCEPT;

/* Frees a block in the order of `stream` too: darn_record_stream(), then darn_free(). */
DARN_API darn_status darn_free_on(void* block, int device, darn_stream stream) DARN_NOEXCEPT;

/* Notes that `stream`, of `device`, uses the block. Once freed, the block is reused only after all work
 * queued on that stream up to the free has finished. */
DARN_API darn_status darn_record_stream(void* block, int device, darn_stream stream) DARN_NOEXCEPT;

/* Describes the live block that contains `pointer`. The time does not depend on the number of blocks. */
DARN_API darn_status darn_find_block(const void* pointer, darn_block_info* info) DARN_NOEXCEPT;

/* ---- Streams ---- */

/* Makes a promise about a stream; see darn_vouch. It covers the stream's earlier blocks too. */
DARN_API darn_status darn_vouch_stream(int device, darn_stream stream, darn_vouch promise) DARN_NOEXCEPT;

/* Ends that promise; call it before destroying the stream. For a stream without a promise, it gives up the
 * memory of graphs that were captured under that handle without a route, even if they still exist. */
DARN_API darn_status darn_retire_stream(int device, darn_stream stream) DARN_NOEXCEPT;

/* Announce a stream capture on `device`: call the first before it begins and the second after it ends. In
 * between, darn does nothing that would invalidate it. Announcements nest. A capture that allocates needs a
 * route to a pool instead; see darn_route. */
DARN_API darn_status darn_begin_capture(int device) DARN_NOEXCEPT;
DARN_API darn_status darn_end_capture(int device) DARN_NOEXCEPT;

/* ---- Devices ---- */

/* Gives back the idle memory of the default pool and of pools that are no longer in use. Waits for the device
 * if there is any, except during a capture. */
DARN_API darn_status darn_trim(int device) DARN_NOEXCEPT;

/* Limit the memory that darn holds from the driver. Memory already held above the limit stays until it is
 * trimmed. SIZE_MAX, or a fraction of 1, lifts the limit. */
DARN_API darn_status darn_set_limit(int device, size_t bytes) DARN_NOEXCEPT;
DARN_API darn_status darn_set_limit_fraction(int device, double fraction) DARN_NOEXCEPT;

DARN_API darn_status darn_get_device_info(int device, darn_device_info* info) DARN_NOEXCEPT;

/* Lets kernels on `device` use all of darn's memory on `peer`, present and future. */
DARN_API darn_status darn_enable_peer_access(int device, int peer) DARN_NOEXCEPT;

/* The same in both directions, for every pair of `devices` that the hardware connects. */
DARN_API darn_status darn_enable_peer_group(const int* devices, size_t count) DARN_NOEXCEPT;

/* Copy between any two places, on the host or on any device, in the order of `stream`, which belongs to
 * `device`. The first waits for the stream. The second does not, and records the use of darn's pinned blocks;
 * blocks on a device need darn_record_stream() as for any other work. */
DARN_API darn_status darn_copy(void* to, const void* from, size_t size, int device,
                               darn_stream stream) DARN_NOEXCEPT;
DARN_API darn_status darn_copy_async(void* to, const void* from, size_t size, int device,
                                     darn_stream stream) DARN_NOEXCEPT;

/* Between darn_hold_driver() and darn_resume_driver(), no other thread's call takes memory from the driver or
 * gives it back, on any device; a call that might do so waits. Use them while launching a collective on
 * several devices, because such driver calls can deadlock with a collective that is only partly launched.
 * Holds nest, and the holding thread may go on allocating. darn_hold_driver() waits for calls that are under
 * way, so call it without any lock that your callbacks take. */
DARN_API darn_status darn_hold_driver(void) DARN_NOEXCEPT;
DARN_API darn_status darn_resume_driver(void) DARN_NOEXCEPT;

/* None of these three touches a device that darn has not used; its statistics are all zero. darn_get_stats()
 * also takes DARN_CURRENT_DEVICE, which is device 0 on a thread without a context. */
DARN_API darn_status darn_get_stats(int device, darn_stats* stats) DARN_NOEXCEPT;
DARN_API darn_status darn_reset_peaks(int device) DARN_NOEXCEPT;
DARN_API darn_status darn_reset_totals(int device) DARN_NOEXCEPT;

/* Like darn_get_stats(), but it also asks the driver for the free memory. It never loads the driver, and
 * returns DARN_INVALID_STATE if no other call has done so, so every process may call it as it ends. */
DARN_API darn_status darn_get_usage(int device, darn_usage* usage) DARN_NOEXCEPT;

/* ---- Pinned host memory ---- */

/* Allocates page-locked host memory, which the host and every device may use at once. The address is a
 * multiple of 512, and of 4096 above 1 MiB. Size 0 gives null. It waits for no running kernel, unless memory
 * runs out, or more than `pending_budget` of freed blocks can come back only after a wait for the whole
 * device. The latter happens on HIP, before CUDA 12.5 and with `hand_over:off`.
 *
 * New memory is pinned through `device`, and placed near it, if that has a context; else through any device
 * that has one. Only if none has does darn create one on `device`; DARN_CURRENT_DEVICE is then an error. */
DARN_API darn_status darn_allocate_pinned(int device, size_t size, void** block) DARN_NOEXCEPT;

/* The block is reused once its recorded uses have finished, and every child has ended that was forked while
 * it was live. Null is harmless. */
DARN_API darn_status darn_free_pinned(void* block) DARN_NOEXCEPT;

/* Notes that `stream`, of `device`, uses the pinned block that contains `pointer`, as an asynchronous copy
 * does. Any other pointer is ignored; `recorded`, which may be null, says which it was. A use inside a
 * capture lasts until the pool that the capture is routed to has been released, and without a route until
 * the graph is destroyed. */
DARN_API darn_status darn_record_pinned(const void* pointer, int device, darn_stream stream,
                                        int* recorded) DARN_NOEXCEPT;

/* A forked child always sees what its parent writes to an inherited pinned block. With `on`, the parent also
 * sees what children forked from now on write, as it does with cudaHostAlloc(). It does not touch the driver.
 */
DARN_API void darn_share_pinned_writes(int on) DARN_NOEXCEPT;

/* Gives idle pinned memory back to the system. If there is any, or a block is pending, it first waits for
 * every device that darn uses. It does nothing during a capture. */
DARN_API darn_status darn_trim_pinned(void) DARN_NOEXCEPT;

DARN_API darn_status darn_get_pinned_stats(darn_stats* stats) DARN_NOEXCEPT;
DARN_API darn_status darn_reset_pinned_peaks(void) DARN_NOEXCEPT;
DARN_API darn_status darn_reset_pinned_totals(void) DARN_NOEXCEPT;

/* ---- Pools ---- */

/* As darn_retain_pool(), for a new pool whose id darn chooses. Such ids have a `high` of UINT64_MAX. */
DARN_API darn_status darn_create_pool(int device, const darn_backing* backing,
                                      darn_pool_id* pool) DARN_NOEXCEPT;

/* Adds one to a pool's use count, creating the pool if it is new. `backing` may be null, and matters only to
 * a new pool; its `destroy` is called in any case. */
DARN_API darn_status darn_retain_pool(int device, darn_pool_id pool,
                                      const darn_backing* backing) DARN_NOEXCEPT;

/* Subtracts one from a pool's use count. At zero the pool's blocks stay valid, and the next trim gives its
 * idle memory back. */
DARN_API darn_status darn_release_pool(int device, darn_pool_id pool) DARN_NOEXCEPT;

/* Chooses a pool's strategy before its first allocation. That of the default pool, {0, 0}, is the device's,
 * which other pools follow unless they have their own. A pool with a backing cannot stitch. */
DARN_API darn_status darn_set_strategy(int device, darn_pool_id pool, darn_strategy strategy) DARN_NOEXCEPT;

DARN_API darn_status darn_set_pool_flag(int device, darn_pool_id pool, darn_pool_flag flag,
                                        int on) DARN_NOEXCEPT;

/* As darn_trim() for one pool. It does nothing while a graph or checkpoint may use the pool's memory. */
DARN_API darn_status darn_trim_pool(int device, darn_pool_id pool) DARN_NOEXCEPT;

/* Calls `visit`, with no lock held, for each pool but the default one. */
DARN_API darn_status darn_visit_pools(int device, void (*visit)(void* user, const darn_pool_info* pool),
                                      void* user) DARN_NOEXCEPT;

/* A pool has at most one route, which counts as a use and creates the pool if it is new. A request goes to
 * the newest route that accepts it. A capture's route that has a filter ends by itself if its thread calls
 * darn while its stream, a vouched one, is not capturing, as after a failure; ending it again is harmless. */
DARN_API darn_status darn_begin_route(int device, darn_pool_id pool, const darn_route* route) DARN_NOEXCEPT;
DARN_API darn_status darn_end_route(int device, darn_pool_id pool) DARN_NOEXCEPT;

/* Records a pool's live blocks. From then on the pool keeps its memory in place while it is in use. */
DARN_API darn_status darn_save_checkpoint(int device, darn_pool_id pool,
                                          darn_checkpoint** checkpoint) DARN_NOEXCEPT;

/* Frees every live block of the pool, and makes the recorded ones live again at their addresses. `visit` is
 * then called for each freed block, and for each revived one. A checkpoint can be restored many times. */
DARN_API darn_status darn_restore_checkpoint(const darn_checkpoint* checkpoint,
                                             void (*visit)(void* user, void* block, int revived),
                                             void* user) DARN_NOEXCEPT;
DARN_API void darn_destroy_checkpoint(darn_checkpoint* checkpoint) DARN_NOEXCEPT;

/* ---- Plain blocks ---- */

/* Between these two, the calling thread's requests on every device get memory from cudaMalloc, in whichever
 * pool they go to. Tagged requests still get pages. Scopes nest. */
DARN_API darn_status darn_begin_plain(void) DARN_NOEXCEPT;
DARN_API darn_status darn_end_plain(void) DARN_NOEXCEPT;

/* ---- Tags ---- */

/* Between these two, the calling thread's requests on every device are tagged. Scopes nest. A request that is
 * routed to an empty pool, as a graph's first one is, tags that whole pool for good. */
DARN_API darn_status darn_begin_tag(const char* tag) DARN_NOEXCEPT;
DARN_API darn_status darn_end_tag(void) DARN_NOEXCEPT;

/* Waits for the devices, and gives the tag's memory back to the driver. Its blocks keep their addresses, and
 * may be freed, but no work may touch them. With `keep`, their contents go to pinned memory. It refuses
 * plain segments, and exported blocks that another process has yet to import or to close. It does nothing if
 * the tag is asleep. */
DARN_API darn_status darn_sleep(const char* tag, int keep) DARN_NOEXCEPT;

/* Puts memory behind those addresses again, ready for every stream. After a failure the tag is still asleep,
 * with its contents. It does nothing if the tag is awake. Sleeps and wakes wait for each other, so call them
 * without any lock that your callbacks take. */
DARN_API darn_status darn_wake(const char* tag) DARN_NOEXCEPT;

/* ---- Checking ---- */

/* Needs the setting `check`. It waits for the devices, verifies every red zone and all freed memory, and
 * fails if this or an earlier check has found a fault. Each fault is also reported on standard error. */
DARN_API darn_status darn_verify(void) DARN_NOEXCEPT;

/* For use with the setting `check`. It tells darn that work which reads or writes the block has just been
 * queued on `stream`, which must be vouched for. It does not delay the block's reuse; it only lets darn
 * report a use that lacks darn_record_stream(). */
DARN_API darn_status darn_note_use(void* block, int device, darn_stream stream) DARN_NOEXCEPT;

/* Gives reports an interpreter's stacks instead of native ones. Null undoes it. It does not touch the driver.
 */
DARN_API void darn_set_stack_writer(darn_stack_writer writer) DARN_NOEXCEPT;

/* ---- History and snapshots ---- */

/* These two apply to all devices, and touch none. Callbacks stay for the life of the process, so their code
 * and `user` must too. */
DARN_API darn_status darn_set_history(const darn_history_options* options) DARN_NOEXCEPT;
DARN_API darn_status darn_add_callbacks(const darn_callbacks* callbacks) DARN_NOEXCEPT;

/* Adds a note to the history, if that is on: about a live block, or, if `block` is null, about `device`. The
 * note's content is its context. */
DARN_API darn_status darn_add_note(int device, void* block) DARN_NOEXCEPT;

/* Visits a device's segments by address, then its history. `pool` may be null, for all pools. */
DARN_API darn_status darn_snapshot(int device, const darn_pool_id* pool,
                                   const darn_snapshot_visitor* visitor) DARN_NOEXCEPT;

/* ---- Sharing between processes ---- */

/* Makes a handle with which another process of the same user can map a live block. It is valid until the
 * block is freed. The importer can also see whatever else lies in the block's pages. */
DARN_API darn_status darn_export(void* block, darn_shared_block* shared) DARN_NOEXCEPT;

/* Maps what a handle names; a cudaIpcMemHandle_t works too. Importing a handle again gives the same `base`,
 * and each import needs its own close. The last close waits for the device. The pages may stay mapped for the
 * next import, but only until their exporter releases them. */
DARN_API darn_status darn_import(int device, const void* handle, size_t handle_size,
                                 void** base) DARN_NOEXCEPT;
DARN_API darn_status darn_close_import(int device, void* base) DARN_NOEXCEPT;

/* NOLINTEND(modernize-redundant-void-arg) */
#endif
