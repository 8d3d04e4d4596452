/*
 * One call to the Files or Batches API. It goes back and forth between its loop, which has the
 * exchange, and the disk thread, which has the store. Only one of the two uses it at a time.
 */
#pragma once

#include "batch/batches.h"
#include "batch/runner.h"

struct batches {
    struct store store;
    struct disk disk;
    struct runner runner;
};

struct call;
typedef void call_step(struct call *call);

struct call {
    struct disk_task task;
    struct batches *batches;
    struct store *store;
    struct proxy *proxy;
    struct http_exchange *exchange; /* NULL once the client has left, or has been answered. */
    call_step *work;
    call_step *then;
    call_step *resume; /* Only while it waits for its client to send or to read. */
    bool is_on_disk;

    /* Copied from the request, which goes when its client does. */
    char *owner;
    struct key_digest_text key_digest; /* Empty unless the router lists the client's key. */
    struct buffer credential;          /* Otherwise the header that has the key, if any. */
    char *target;
    char id[STORE_ID_BYTES]; /* Of the file or job that the path names. */
    struct buffer body;

    int status; /* Zero unless the call has failed. */
    struct problem problem;
    struct buffer reply;

    /* For a call that moves a file's content. */
    int file;
    int64_t offset;
    int64_t length;
    struct upload *upload;
    call_step *release; /* Runs as the call ends, on the disk thread unless that has stopped. */
};

/*
 * `ending` is what must follow the id in the path, or NULL if the path has no id. On failure the
 * client has been answered, and the result is NULL.
 */
struct call *call_begin(struct proxy *proxy, struct http_exchange *exchange, const char *ending);

/* Accepts NULL. Runs `step` on the disk thread, and then `then` on the loop. */
void call_run(struct call *call, call_step *step, call_step *then);

/* These two end the call. The first sends `reply`, or the error; the second follows a reply. */
void call_answer(struct call *call);
void call_end(struct call *call);

/* Always returns false. The first failure is the one that the client hears of. */
bool call_fail(struct call *call, int status, const char *format, ...) PRINTF_LIKE(3);

/* On the disk thread. Fails the call if the storage has no room for that many bytes. */
bool call_check_room(struct call *call, size_t bytes);

/* Reads OpenAI's policy for a file's expiry. Both parts are absent if none was given. */
bool call_read_expiry(struct call *call, struct slice anchor, struct slice seconds,
                      int64_t *life_s);

/*
 * Writes one page of a list. The query is given the owner, the id that the page follows or else an
 * empty string, the number of rows, and `filter`. Each row has an id and a JSON object.
 */
void call_write_page(struct call *call, const char *query, struct slice filter,
                     uint64_t usual_limit, uint64_t limit_max);

/* Writes the file that `id` names, or fails the call. */
bool call_write_file(struct call *call);
