/* Requests to replay: when each came, its lengths, and the names of its prompt's blocks. */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"

enum {
    TRACE_REQUESTS_MAX = 10000000
};

struct trace_request {
    double arrival_s;
    uint32_t prompt_tokens;
    uint32_t output_tokens;
    size_t first_block;
    uint32_t block_count; /* The last may be short. */
};

/* Set `block_tokens`, and leave the rest zero. */
struct trace {
    uint32_t block_tokens;
    struct buffer requests;
    struct buffer hashes; /* Each names its block and all before it. */
};

static inline size_t trace_count(const struct trace *trace)
{
    return trace->requests.length / sizeof(struct trace_request);
}

static inline const struct trace_request *trace_at(const struct trace *trace, size_t position)
{
    return (const struct trace_request *)(const void *)trace->requests.data + position;
}

static inline const uint64_t *trace_hashes(const struct trace *trace,
                                           const struct trace_request *request)
{
    return (const uint64_t *)(const void *)trace->hashes.data + request->first_block;
}

/* A request is added as its lengths, and then an id for each of its `block_count` blocks. */
struct trace_request trace_add(struct trace *trace, double arrival_s, uint32_t prompt_tokens,
                               uint32_t output_tokens);
void trace_add_block(struct trace *trace, uint64_t id);

/* Puts the requests in order of arrival, the first at zero, and keeps `count_max` of them. */
bool trace_finish(struct trace *trace, size_t count_max, struct problem *problem);

/* Adds the lines of a file in the Mooncake format. */
bool trace_read(struct trace *trace, const char *path, struct problem *problem);

void trace_free(struct trace *trace);
