/*
 * An engine runs only so many LoRA adapters at once. A request for one more waits there until all
 * the requests of another have ended. These functions need the placement lock.
 */
#pragma once

#include "fleet/engine.h"

/* False means that the target has too many adapters in flight to count another. */
bool adapter_enter(struct load *load, uint64_t adapter);
void adapter_leave(struct load *load, uint64_t adapter);
