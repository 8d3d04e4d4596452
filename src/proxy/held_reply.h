/* An engine's reply that is being kept from the client, to be judged, merged or delayed. */
#pragma once

#include "base/budget.h"
#include "http/reader.h"

struct held_reply {
    struct http_head head;
    struct buffer body;
    struct budget *budget;
    size_t charged_bytes;
    bool whole;
};

/* Copies `head`. NULL means out of memory. */
struct held_reply *held_reply_create(const struct http_head *head, struct budget *budget);

/* False means that the budget or memory has run out. */
bool held_reply_append(struct held_reply *reply, struct slice body, bool last);

void held_reply_destroy(struct held_reply *reply); /* Accepts NULL. */

/* Moves the reply out of its place, which is left NULL. */
static inline struct held_reply *held_reply_take(struct held_reply **place)
{
    struct held_reply *reply = *place;
    *place = NULL;
    return reply;
}
