/*
 * Asks engines for prompts' token ids, and files the answers in the token memory. A job goes on
 * when its request stops waiting, since the answer will serve the conversation's next turn.
 */
#pragma once

#include "api/endpoint.h"
#include "cache/token_memory.h"
#include "config/options.h"
#include "fleet/engine.h"
#include "http/fetch.h"

/* One for each loop. */
struct tokenizer {
    struct http_pool *pool;
    struct token_memory *memory;
    const struct options *options;
    struct list jobs;
    size_t job_count;
};

struct token_order {
    struct engine *engine;
    const struct endpoint *endpoint;
    struct slice body; /* Copied. */
    uint64_t name;     /* To file the answer under. */

    /* Takes over `tokens`, which is NULL on failure. Never called from inside tokenizer_ask. */
    void (*done)(void *owner, struct token_list *tokens);
    void *owner;
};

struct tokenize_job;

/* NULL means that the request cannot be tokenized, or that too many are waiting already. */
struct tokenize_job *tokenizer_ask(struct tokenizer *tokenizer, const struct token_order *order);

/* `done` will not be called. Accepts NULL. */
void tokenize_job_abandon(struct tokenize_job *job);

void tokenizer_stop(struct tokenizer *tokenizer);
