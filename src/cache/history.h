/*
 * Which prefixes were sent to whom: a guess at what each cache holds that needs nothing from the
 * engines. Any thread may call; matching takes no lock.
 */
#pragma once

#include "cache/holder.h"
#include "key/routing_key.h"

struct history;

/* Never uses more than `bytes`, plus 600 for each slot in use. NULL means out of memory. */
struct history *history_create(size_t bytes, uint32_t slots);
void history_destroy(struct history *history); /* Accepts NULL. */
size_t history_bytes(const struct history *history);

/* The stamp of the latest record. Stamps only rise. */
uint64_t history_clock(const struct history *history);

struct history_match {
    struct holder holder;
    uint64_t since;   /* Records stamped before this are ignored. */
    uint32_t blocks;  /* The result: how many of the key's leading blocks it holds. */
    uint32_t ceiling; /* Used by the search. */
};

void history_match(const struct history *history, const struct routing_key *key,
                   struct history_match *matches, size_t count);

/* Cannot fail. The holder forgets what it used least lately, to stay within `cache_tokens`. */
void history_record(struct history *history, const struct routing_key *key, struct holder holder,
                    double tokens_per_byte, uint32_t cache_tokens);
