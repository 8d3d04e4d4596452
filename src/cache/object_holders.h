/*
 * Which engine holds which object, such as a stored response, in a fixed 2 MiB. A new id takes the
 * place of whichever one shares its slot, so any may be forgotten. Any thread may call, and none
 * waits.
 */
#pragma once

#include <stdint.h>

struct object_holders;

/* NULL means out of memory. */
struct object_holders *object_holders_create(void);
void object_holders_destroy(struct object_holders *holders); /* Accepts NULL. */

/* `object` is a hash of the id. `holder` is the caller's name for the engine, and is not zero. */
void object_holders_note(struct object_holders *holders, uint64_t object, uint64_t holder);

/* Zero if the id is not remembered. */
uint64_t object_holders_find(const struct object_holders *holders, uint64_t object);
