/* What is due on a virtual clock, soonest first. Things due together come in the order added. */
#pragma once

#include "base/buffer.h"

/* Embedded in its owner. */
struct errand {
    void (*run)(struct errand *errand);
};

/* Starts as all zeros. If memory runs out, `heap.failed` is set and errands are lost. */
struct agenda {
    struct buffer heap;
    uint64_t added;
    double now_s;
};

void agenda_add(struct agenda *agenda, struct errand *errand, double due_s);

/* Moves the clock from errand to errand, until none is left. */
void agenda_run(struct agenda *agenda);
