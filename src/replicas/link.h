/*
 * One connection to Valkey or Redis. hiredis writes the commands and reads the replies; the socket
 * is our own, so that names, TLS and deadlines work as they do everywhere else.
 */
#pragma once

#include "net/dial.h"
#include "replicas/address.h"

#include <hiredis.h>

/* Is not given an error reply, which ends the link instead. May close the link. */
typedef void link_answered(void *owner, const redisReply *reply);

/* The link has closed. `cause` is a fixed word, and `detail` holds no secret. */
typedef void link_failed(void *owner, const char *cause, const char *detail);

/* Starts as all zeros but for the first two, and can be opened again after closing. */
struct link {
    link_failed *failed;
    void *owner;

    double timeout_s;
    struct dial *dial;
    struct stream *stream;
    redisReader *reader;
    struct buffer unsent;
    struct buffer awaited; /* A link_answered pointer for each command, which may be NULL. */
    size_t reply_bytes;
};

/* Borrows `address`. Commands may be sent at once. False means out of memory. */
bool link_open(struct link *link, struct loop *loop, const struct store_address *address,
               double timeout_s);
void link_close(struct link *link);

/* Commands wait until link_flush, which calls back only on a later turn of the loop. */
void link_send(struct link *link, link_answered *answered, const struct slice *words, size_t count);
void link_flush(struct link *link);

#define LINK_SEND(link, answered, ...)                       \
    link_send(link, answered, (struct slice[]){__VA_ARGS__}, \
              sizeof((struct slice[]){__VA_ARGS__}) / sizeof(struct slice))

/* Absent, if the reply is of another type. */
struct slice reply_string(const redisReply *reply);

/* NULL, if the reply is NULL, too short or not an array. */
const redisReply *reply_item(const redisReply *reply, size_t index);
