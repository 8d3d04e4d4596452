/*
 * Lines on their way to a file. Any thread may add, and none waits for the file: a thread of the
 * spool's own drains a bounded queue, and what does not fit is dropped and counted.
 */
#pragma once

#include "base/slice.h"

struct spool;

/* Called on the spool's thread, with the lines that were lost since the last call. */
typedef void spool_dropped(size_t count);

/* Borrows the descriptor. NULL means that there is no memory or no thread. */
struct spool *spool_start(int descriptor, spool_dropped *dropped);

void spool_add(struct spool *spool, struct slice line);

/*
 * Writes what is queued, waiting two seconds at most. Accepts NULL. False means that its thread is
 * stuck in a write, so the descriptor must be left open.
 */
bool spool_stop(struct spool *spool);
