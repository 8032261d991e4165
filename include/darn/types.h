/* The plain types of darn's C interface.
 *
 * Structs grow only at their end. Those that darn fills in or reads begin with `struct_size`, which the
 * caller sets to `sizeof` the struct, so a program keeps working with a later library. An earlier library
 * lowers `struct_size` to what it has filled in, and refuses a nonzero field that it does not know. */
#ifndef DARN_TYPES_H
#define DARN_TYPES_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <stddef.h>
#include <stdint.h>

/* Later releases add values to these enums, so expect some that are not listed here. In C++ each enum gets a
 * fixed underlying type, because the compiler could otherwise assume that no larger value occurs. */
#ifdef __cplusplus
#define DARN_GROWS : unsigned
#else
#define DARN_GROWS
#endif

/* The outcome of a call. darn_last_error() describes any but DARN_OK. */
typedef enum darn_status DARN_GROWS {
  DARN_OK = 0,
  DARN_OUT_OF_MEMORY = 1,
  DARN_INVALID_ARGUMENT = 2,
  DARN_INVALID_POINTER = 3, /* not the start of a live block */
  DARN_INVALID_STATE = 4,   /* the call is not allowed now */
  DARN_UNAVAILABLE = 5,     /* no driver, no device, or the driver lacks a feature */
  DARN_DRIVER_ERROR = 6,
  DARN_CHECK_FAILED = 7 /* only from darn_verify() */
} darn_status;

/* A cudaStream_t, CUstream or hipStream_t. Null is the legacy default stream. */
typedef void* darn_stream;

/* For callers that name no stream. A block allocated on it may be used on every stream at once, as with
 * cudaMalloc. Once freed, a block allocated or recorded on it is reused only after all work that was queued
 * on the device has finished. */
#define DARN_ANY_STREAM ((darn_stream)(intptr_t)-2) /* NOLINT(performance-no-int-to-ptr) */

/* Where a function says so, the device of the calling thread's context. */
#define DARN_CURRENT_DEVICE (-1)

/* What a caller promises about a stream. */
typedef enum darn_vouch DARN_GROWS {
  /* It stays alive until darn_retire_stream(). Warm calls then need no driver call, so darn
   * cannot see a capture there: one that allocates must have a route. */
  DARN_VOUCH_ALIVE = 1,
  /* As above, and every use of its blocks on another stream is recorded. Its idle memory can then pass to
   * other streams while the rest of the device is busy. */
  DARN_VOUCH_USES_RECORDED = 2,
  /* It stays alive until darn_retire_stream(), but other code may capture on it without a route. Each request
   * asks the driver whether the stream is capturing, and darn keeps what such a graph allocates. */
  DARN_VOUCH_ALIVE_MAY_CAPTURE = 3
} darn_vouch;

typedef enum darn_strategy DARN_GROWS {
  DARN_STRATEGY_STITCH = 0,   /* one heap of pages, stitched where no hole fits */
  DARN_STRATEGY_SEGMENTS = 1, /* cached segments from cudaMalloc, which cudaIpcGetMemHandle accepts */
  DARN_STRATEGY_BINS = 2,     /* one such segment for each block, cached by geometric bins of sizes */
  DARN_STRATEGY_NONE = 3      /* straight to the driver, with the exact size */
} darn_strategy;

/* Names a pool on a device. The caller chooses it; {0, 0} is the default pool. */
typedef struct darn_pool_id {
  uint64_t high;
  uint64_t low;
} darn_pool_id;

/* A quantity that goes up and down. */
typedef struct darn_gauge {
  int64_t current;
  int64_t peak;
  int64_t added;   /* sum of all increases; this and the next wrap around */
  int64_t removed; /* sum of all decreases */
} darn_gauge;

/* One quantity over all blocks, over those of at most 1 MiB, and over the rest. */
typedef struct darn_gauges {
  darn_gauge all;
  darn_gauge small;
  darn_gauge large;
} darn_gauges;

/* The time that some kind of step has taken. */
typedef struct darn_timing {
  int64_t count;
  int64_t total_ns;
  int64_t shortest_ns;
  int64_t longest_ns;
} darn_timing;

/* Statistics of one device, or of pinned memory. A block is live until it is freed, then pending until its
 * recorded uses have finished. Active means live or pending. */
typedef struct darn_stats {
  size_t struct_size;
  darn_gauges live_blocks;
  darn_gauges live_bytes; /* block sizes, which are multiples of 512 */
  darn_gauges active_blocks;
  darn_gauges active_bytes;
  darn_gauges requested_bytes; /* of active blocks, before rounding */
  darn_gauges reserved_bytes;  /* memory held from the driver */
  darn_gauges segments;        /* plain segments */
  darn_gauges split_holes;     /* holes in pages or plain segments that are partly in use */
  darn_gauges split_hole_bytes;
  int64_t growths;        /* times memory was taken from the driver */
  int64_t shrinks;        /* times memory was given back */
  int64_t driver_calls;   /* calls that create, map, unmap or release memory */
  int64_t stitches;       /* blocks served through a view */
  int64_t hand_overs;     /* times idle memory left a stream */
  int64_t device_waits;   /* waits for the whole device */
  int64_t recoveries;     /* requests that first ran out of memory */
  int64_t out_of_memory;  /* requests that failed for want of memory */
  int64_t views;          /* views mapped now */
  int64_t view_bytes;     /* addresses that they take */
  darn_timing map_time;   /* in the driver, to get memory or map a view */
  darn_timing unmap_time; /* in the driver, to undo that */
  int64_t sleeping_bytes; /* pages that waking would bring back; not reserved, though their blocks are live */
  darn_gauge overflow_bytes;   /* host memory that the setting `overflow` holds; not reserved */
  int64_t overflow_used_bytes; /* the active bytes that lie there */
} darn_stats;

/* What a device's memory is used for, as in the out-of-memory message, and the most that it has ever been
 * used. The first three shares, and the active bytes that are on the device and not asleep, add up to the
 * reserved bytes. */
typedef struct darn_usage {
  size_t struct_size;
  int64_t stranded_bytes; /* free, in pages or plain segments that are partly in use */
  int64_t idle_bytes;     /* in pages or plain segments that are wholly free */
  int64_t pool_bytes;     /* free, but kept by a private pool or a graph */
  int64_t outside_bytes;  /* of contexts, libraries and other processes; 0 if the driver does not say */
  /* These cover the life of the process. No reset changes them. */
  int64_t most_live_bytes;
  int64_t most_reserved_bytes;
  int64_t driver_ns; /* to get and release memory, and to map and unmap views */
  int64_t most_overflow_bytes;
} darn_usage;

typedef struct darn_device_info {
  size_t struct_size;
  const char* backend; /* "cuda", "hip" or "host" */
  darn_strategy strategy;
  const char* strategy_reason; /* why that strategy is in force; valid for the life of the process */
  size_t total_bytes;
  size_t free_bytes; /* what the driver can still give */
  size_t limit_bytes;
  size_t largest_free_block; /* the largest request that idle memory could serve, stitching included */
  const char* name;          /* of the model; valid for the life of the process */
} darn_device_info;

typedef struct darn_block_info {
  size_t struct_size;
  void* address;
  size_t size;
  size_t requested_size;
  void* base; /* start of the plain segment that holds the block; in a heap, the block itself */
  size_t base_size;
  darn_stream stream;
  int device;
  int stitched;
  darn_pool_id pool;
  void* context; /* see darn_history_options; valid while the block is active */
  int pending;   /* only in a snapshot */
  int reserved;
} darn_block_info;

/* ---- Pools ---- */

/* A caller's source of plain segments. darn calls these with no lock held. */
typedef struct darn_backing {
  size_t struct_size;
  void* user;
  void* (*allocate)(void* user, int device, size_t size); /* null means out of memory */
  void (*release)(void* user, int device, void* segment, size_t size);
  void (*destroy)(void* user); /* optional; called once, after the last release */
} darn_backing;

typedef enum darn_pool_flag DARN_GROWS {
  /* The default pool may borrow this pool's idle memory rather than run out. */
  DARN_POOL_LENDS = 1,
  /* Plain segments, one block in each. It can be set only before the pool's first allocation. */
  DARN_POOL_NO_SPLIT = 2
} darn_pool_flag;

/* Sends some requests to a pool. */
typedef struct darn_route {
  size_t struct_size;
  void* user;
  /* Returns nonzero to send a request to the pool. It is called for each request, on that request's thread,
   * with no lock held; a request on DARN_ANY_STREAM skips the route. If it is null, the route takes every
   * request of the thread that began it. */
  int (*accepts)(void* user, darn_stream stream);
  void (*destroy)(void* user); /* optional; called once, even if the route is refused */
  /* Nonzero if the route serves a capture that is about to begin on `capture_stream`. That announces the
   * capture, and makes the pool keep its memory in place for as long as it is in use. */
  int for_capture;
  darn_stream capture_stream;
} darn_route;

typedef struct darn_pool_info {
  size_t struct_size;
  darn_pool_id id;
  int use_count;
  darn_gauges reserved_bytes;
} darn_pool_info;

/* The live blocks of a pool at one moment. */
typedef struct darn_checkpoint darn_checkpoint;

/* ---- History and snapshots ---- */

typedef enum darn_action DARN_GROWS {
  DARN_ACTION_ALLOCATE = 0,
  DARN_ACTION_FREE = 1,          /* live to pending */
  DARN_ACTION_FREE_FINISHED = 2, /* pending to idle; at once if no use was recorded */
  DARN_ACTION_SEGMENT_ALLOCATE = 3,
  DARN_ACTION_SEGMENT_FREE = 4, /* comes before the segment is really freed */
  DARN_ACTION_MAP = 5,
  DARN_ACTION_UNMAP = 6,
  DARN_ACTION_SNAPSHOT = 7,
  DARN_ACTION_OUT_OF_MEMORY = 8, /* `address` holds the bytes that the driver has free */
  DARN_ACTION_BLOCK_NOTE = 9,
  DARN_ACTION_NOTE = 10
} darn_action;

typedef struct darn_event {
  size_t struct_size;
  darn_action action;
  int device;
  uintptr_t address;
  size_t size; /* for a block, the requested size */
  darn_stream stream;
  darn_pool_id pool;
  int64_t time_ns;     /* since the Unix epoch */
  void* context;       /* of the call that caused the event */
  void* block_context; /* of the call that allocated the block */
} darn_event;

typedef struct darn_history_options {
  size_t struct_size;
  size_t max_events; /* for each device; the oldest go first. 0 switches history off and clears it. */
  uint32_t skipped;  /* bit N set: leave out action N */
  int clear;         /* nonzero: drop the events recorded so far */
  /* Optional. A context is whatever the caller wants kept with events and blocks, such as a stack; it may be
   * null. darn calls both functions with no lock held. */
  void* (*capture_context)(darn_action action);
  void (*release_context)(void* context);
} darn_history_options;

/* Each function is optional. */
typedef struct darn_callbacks {
  size_t struct_size;
  void* user;
  /* Every event, whether history is on or not. It runs under the device's lock, so it must not call darn. */
  void (*on_event)(void* user, const darn_event* event);
  /* Before the driver is asked for memory. It may free blocks. */
  void (*on_miss)(void* user, int device);
  /* Before a request fails. It may call darn. */
  void (*on_out_of_memory)(void* user, int device, size_t size, size_t limit_bytes, size_t free_bytes);
  /* Nonzero if `on_event` does not read `time_ns`, which may then be 0. That spares each call the clock. */
  int ignores_time;
  int reserved;
} darn_callbacks;

/* Consecutive addresses of one pool and stream. A stitched block is a segment of its own, and its pieces are
 * left out of the others, so the sizes add up to the reserved bytes. */
typedef struct darn_segment_info {
  size_t struct_size;
  uintptr_t address;
  size_t size;
  darn_stream stream;
  darn_pool_id pool;
  int device;
  int plain;
  int small;      /* it counts towards the small reserved bytes */
  int64_t serial; /* plain segments: rises in the order of their creation */
  void* context;
} darn_segment_info;

/* Each function is optional, and is called with no lock held. What it is given lasts only for the call. */
typedef struct darn_snapshot_visitor {
  size_t struct_size;
  void* user;
  void (*on_segment)(void* user, const darn_segment_info* segment);
  void (*on_block)(void* user, const darn_block_info* block); /* the last segment's active blocks, in order */
  void (*on_event)(void* user, const darn_event* event);      /* oldest first */
} darn_snapshot_visitor;

/* Writes the calling thread's stack, innermost frame first, one "FILE:LINE in FUNCTION" a line. Returns the
 * number of bytes written, or 0 if it knows no stack. darn calls it with no lock held. */
typedef size_t (*darn_stack_writer)(char* text, size_t capacity);

/* ---- Sharing between processes ---- */

typedef struct darn_shared_block {
  size_t struct_size;
  size_t offset; /* of the block from what the handle imports */
  size_t handle_size;
  unsigned char handle[128];
} darn_shared_block;

/* NOLINTEND(modernize-*, readability-identifier-naming) */
#endif
