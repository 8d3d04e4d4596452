/* Sends made-up prompts to one engine, and notes when each token of the replies comes. */
#pragma once

#include "http/fetch.h"

/* Owns a loop, which runs only while one of the functions below waits. */
struct stopwatch {
    struct loop loop;
    struct http_pool pool;
    const struct url *url;
    const char *bearer;   /* May be NULL. */
    struct buffer model;  /* As a JSON string. */
    struct buffer header; /* A further line for each completion, with its ending. */

    bool has_failed;
    struct problem problem;
};

struct token_time {
    double time_s;
    uint32_t tokens; /* In the reply so far. */
};

/* Starts as all zeros, and must stay at one address until timed_reply_free. */
struct timed_reply {
    struct stopwatch *stopwatch;
    struct http_call *call; /* NULL once the reply has ended. */
    struct buffer request;
    struct slice request_slice;
    int status;
    struct buffer unread;

    double sent_s;
    struct buffer times; /* Of struct token_time: one for each event with output. */
};

/* Set `url` and `bearer` first. A stopwatch that has opened must be closed. */
bool stopwatch_open(struct stopwatch *stopwatch);
void stopwatch_close(struct stopwatch *stopwatch);

/* Appends the page, and returns its status. Zero means that the stopwatch has failed. */
int stopwatch_get(struct stopwatch *stopwatch, const char *path, struct buffer *page);

/* The same seed gives the same prompt. A failure shows when the reply is awaited. */
void timed_reply_start(struct timed_reply *reply, struct stopwatch *stopwatch, uint64_t seed,
                       uint32_t prompt_tokens, uint32_t output_tokens);

/* Waits until the reply has this many tokens. False means that the stopwatch has failed. */
bool timed_reply_await(struct timed_reply *reply, uint32_t tokens);

/* Cancels the reply if it is still under way. */
void timed_reply_free(struct timed_reply *reply);

static inline const struct token_time *timed_reply_times(const struct timed_reply *reply)
{
    return (const void *)reply->times.data;
}

static inline size_t timed_reply_count(const struct timed_reply *reply)
{
    return reply->times.length / sizeof(struct token_time);
}

static inline uint32_t timed_reply_tokens(const struct timed_reply *reply)
{
    size_t count = timed_reply_count(reply);
    return count > 0 ? timed_reply_times(reply)[count - 1].tokens : 0;
}
