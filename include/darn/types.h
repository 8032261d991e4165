/* The plain types of darn's C interface.
 *
 * Structs grow only at their end. Those that darn fills in or reads begin with `struct_size`, which the
 * caller sets to `sizeof` the struct, so a program keeps working with a later library. */
#ifndef DARN_TYPES_H
#define DARN_TYPES_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <stddef.h>
#include <stdint.h>

/* The outcome of a call. darn_last_error() describes any but DARN_OK. */
typedef enum darn_status {
  DARN_OK = 0,
  DARN_OUT_OF_MEMORY = 1,
  DARN_INVALID_ARGUMENT = 2,
  DARN_INVALID_POINTER = 3, /* not the start of a live block */
  DARN_INVALID_STATE = 4,   /* the call is not allowed now */
  DARN_UNAVAILABLE = 5,     /* no driver, no device, or the driver lacks a feature */
  DARN_DRIVER_ERROR = 6
} darn_status;

/* A cudaStream_t or CUstream. Null is the legacy default stream. */
typedef void* darn_stream;

/* What a caller promises about a stream. */
typedef enum darn_vouch {
  /* It stays alive until darn_retire_stream(). Warm calls then need no driver call. */
  DARN_VOUCH_ALIVE = 1,
  /* As above, and every use of its blocks on another stream is recorded. Its idle memory can then pass to
   * other streams while the rest of the device is busy. */
  DARN_VOUCH_USES_RECORDED = 2
} darn_vouch;

typedef enum darn_strategy {
  DARN_STRATEGY_STITCH = 0,  /* one heap of pages, stitched where no hole fits */
  DARN_STRATEGY_SEGMENTS = 1 /* cached plain segments */
} darn_strategy;

/* A quantity that goes up and down. */
typedef struct darn_gauge {
  int64_t current;
  int64_t peak;
  int64_t added;   /* sum of all increases */
  int64_t removed; /* sum of all decreases */
} darn_gauge;

/* One quantity over all blocks, over those of at most 1 MiB, and over the rest. */
typedef struct darn_gauges {
  darn_gauge all;
  darn_gauge small;
  darn_gauge large;
} darn_gauges;

/* Statistics of one device. A block is live until it is freed, then pending until its recorded uses have
 * finished. Active means live or pending. */
typedef struct darn_stats {
  size_t struct_size;
  darn_gauges live_blocks;
  darn_gauges live_bytes; /* block sizes, which are multiples of 512 */
  darn_gauges active_blocks;
  darn_gauges active_bytes;
  darn_gauges requested_bytes; /* of active blocks, before rounding */
  darn_gauges reserved_bytes;  /* memory held from the driver */
  darn_gauges segments;        /* plain segments */
  darn_gauges split_holes;     /* holes in plain segments that are partly in use */
  darn_gauges split_hole_bytes;
  int64_t growths;       /* times memory was taken from the driver */
  int64_t shrinks;       /* times memory was given back */
  int64_t driver_calls;  /* calls that create, map, unmap or release memory */
  int64_t stitches;      /* blocks served through a view */
  int64_t hand_overs;    /* times idle memory left a stream */
  int64_t device_waits;  /* waits for the whole device */
  int64_t recoveries;    /* requests that first ran out of memory */
  int64_t out_of_memory; /* requests that failed for want of memory */
  int64_t views;         /* views mapped now */
  int64_t view_bytes;    /* addresses that they take */
} darn_stats;

typedef struct darn_device_info {
  size_t struct_size;
  const char* backend; /* "cuda" or "host" */
  darn_strategy strategy;
  const char* strategy_reason; /* why that strategy is in force; valid for the life of the process */
  size_t total_bytes;
  size_t free_bytes; /* what the driver can still give */
  size_t limit_bytes;
  size_t largest_free_block; /* the largest request that idle memory could serve, stitching included */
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
} darn_block_info;

/* NOLINTEND(modernize-*, readability-identifier-naming) */
#endif
