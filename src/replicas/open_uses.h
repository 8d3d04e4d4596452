/*
 * The prompts that one other replica has in flight at one target. Their blocks are in use until
 * that replica tells of their end, just as those of our own requests are.
 */
#pragma once

#include "cache/history.h"

enum {
    OPEN_USES_MAX = 256 /* A further one ends the oldest. */
};

/* All zeros is empty. */
struct open_uses {
    struct buffer list; /* Oldest first. */
};

/* `prompt` is the hash of the prompt's last block. */
void open_uses_add(struct open_uses *uses, struct history *history, uint64_t prompt,
                   const struct history_receipt *receipt, double now_s);

/* Does nothing if no such prompt is open. */
void open_uses_end(struct open_uses *uses, struct history *history, uint64_t prompt,
                   double ended_s);

/* Ends all but the newest `count`, since news of an end can be lost. Zero frees the memory. */
void open_uses_keep(struct open_uses *uses, struct history *history, size_t count, double now_s);
