/*
 * Which engine holds which stored response, in a fixed 2 MiB. A new id takes the place of whichever
 * one shares its slot, so any may be forgotten. Any thread may call, and none waits.
 */
#pragma once

#include "base/slice.h"

struct response_holders;

/* NULL means out of memory. */
struct response_holders *response_holders_create(void);
void response_holders_destroy(struct response_holders *holders); /* Accepts NULL. */

/* `holder` is the caller's name for the engine, and is not zero. */
void response_holders_note(struct response_holders *holders, struct slice id, uint64_t holder);

/* Zero if the id is not remembered. */
uint64_t response_holders_find(const struct response_holders *holders, struct slice id);
