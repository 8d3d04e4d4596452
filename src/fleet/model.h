/*
 * A name that some engine serves or once served. The fleet forgets it only to make room for
 * another, and it then lasts as long as a view or a request holds it.
 */
#pragma once

#include "base/slice.h"
#include "fleet/traffic.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct model {
    _Atomic double tokens_per_byte;
    uint64_t name_hash;
    _Atomic bool is_adapter;
    _Atomic bool takes_adapter_suffix; /* An engine that lists it reads "base:adapter". */
    _Atomic bool is_expected;          /* The operator says that engines for it will come. */
    uint64_t turns[ROLE_COUNT];        /* Of round robin; under the placement lock. */
    _Atomic uint64_t
        passed_over[ROLE_COUNT]; /* The id of an engine for the next request to avoid. */
    _Atomic size_t queued;     /* Requests that wait for its engines; under the scheduler's lock. */
    _Atomic size_t held;       /* Those that are held; likewise. */
    size_t position;           /* In the fleet's sorted list; under the fleet's lock. */
    uint64_t listed_at;        /* In the fleet's count of mentions; likewise. */
    _Atomic size_t card_count; /* Engines that list it. While there are any, the fleet keeps it. */
    _Atomic size_t references;
    struct traffic traffic;
    char name[];
};

uint64_t model_name_hash(struct slice name);

/* The caller holds the one reference. NULL means out of memory. */
struct model *model_create(struct slice name);

static inline struct model *model_retain(struct model *model)
{
    atomic_fetch_add_explicit(&model->references, 1, memory_order_relaxed);
    return model;
}

/* The last release also drops its metrics. Accepts NULL. */
void model_release(struct model *model);

/* Refines the estimate from what an engine counted in a prompt that was all text. Any thread. */
void model_learn(struct model *model, uint32_t text_bytes, uint32_t prompt_tokens);
