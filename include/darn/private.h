/* What darn's own Python package and PyTorch adapter need of the library. Nothing here is part of darn's
 * interface, and any release may change it. */
#ifndef DARN_PRIVATE_H
#define DARN_PRIVATE_H

#include "darn/darn.h"

/* Says that a training step has ended, so that darn can warn of blocks that stay in host memory. */
DARN_API void darn_private_end_step(void) DARN_NOEXCEPT;

/* Like darn_set_stack_writer(), but only for the call site that the first overflow names. */
DARN_API void darn_private_set_caller_writer(darn_stack_writer writer) DARN_NOEXCEPT;

/* Tries whether the device can overflow into host memory. */
DARN_API darn_status darn_private_try_overflow(int device) DARN_NOEXCEPT;

/* The other functions add to the journal of `darn run`, whose format is in src/observe/journal.hpp. They do
 * nothing in a process without a journal, and none touches the driver. */

/* Appends whole lines. */
DARN_API void darn_private_write_journal(const char* lines) DARN_NOEXCEPT;

/* Gives a label to the request whose stack is being written, so only a stack writer may call it. The label is
 * one line, which must stay valid until the request has its stack. */
DARN_API void darn_private_label_request(const char* label) DARN_NOEXCEPT;

/* Says that this thread enters an operator, or leaves it. A block that the thread allocates and frees in
 * between is that operator's scratch space. */
DARN_API void darn_private_mark_operator(int enters) DARN_NOEXCEPT;

#endif
