/* The token ids of recent prompts, within a memory budget. Any thread may call. */
#pragma once

#include "base/list.h"
#include "key/routing_key.h"

#include <stdatomic.h>

/* Shared and unchanging. Whoever is given one releases it. */
struct token_list {
    _Atomic size_t references;
    uint64_t name;
    struct token_list *next;
    struct list recency;
    size_t count;
    uint32_t ids[];
};

struct token_memory;

/* NULL means out of memory. */
struct token_memory *token_memory_create(size_t bytes_max);
void token_memory_destroy(struct token_memory *memory); /* Accepts NULL. */

/* What the prompt that ends with the key's block `count` is filed under. */
uint64_t token_memory_name(const struct routing_key *key, uint32_t count);

/*
 * The tokens of this prompt or, failing that, of the longest remembered one that it continues,
 * such as a conversation's last turn. NULL if there is neither.
 */
struct token_list *token_memory_find(struct token_memory *memory, const struct routing_key *key);

/* Copies `ids`, an array of uint32_t. NULL means out of memory. */
struct token_list *token_memory_add(struct token_memory *memory, uint64_t name, struct slice ids);

void token_list_release(struct token_list *list); /* Accepts NULL. */
