#include "cache/token_memory.h"

#include "base/hash.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    BYTES_PER_CHAIN = 1024
};

struct token_memory {
    pthread_mutex_t lock;
    size_t bytes; /* Of the lists. */
    size_t bytes_max;
    struct list recency; /* Least recent first. */
    size_t chain_count;
    struct token_list *chains[];
};

struct token_memory *token_memory_create(size_t bytes_max)
{
    size_t chain_count = bytes_max / BYTES_PER_CHAIN + 1;
    size_t own_bytes = sizeof(struct token_memory) + chain_count * sizeof(struct token_list *);
    struct token_memory *memory = calloc(1, own_bytes);
    if (!memory)
        return NULL;
    pthread_mutex_init(&memory->lock, NULL);
    list_init(&memory->recency);
    memory->bytes_max = bytes_max - MIN(own_bytes, bytes_max);
    memory->chain_count = chain_count;
    return memory;
}

void token_memory_destroy(struct token_memory *memory)
{
    if (!memory)
        return;
    LIST_EACH (link, &memory->recency)
        token_list_release(CONTAINER_OF(link, struct token_list, recency));
    free(memory);
}

void token_list_release(struct token_list *list)
{
    if (list && atomic_fetch_sub(&list->references, 1) == 1)
        free(list);
}

uint64_t token_memory_name(const struct routing_key *key, uint32_t count)
{
    return hash_chain(key->scope ^ key->rendering, key->blocks[count - 1].hash);
}

static size_t size_of_list(size_t count)
{
    return sizeof(struct token_list) + count * sizeof(uint32_t);
}

static struct token_list **find_place(struct token_memory *memory, uint64_t name)
{
    struct token_list **place = &memory->chains[name % memory->chain_count];
    while (*place && (*place)->name != name)
        place = &(*place)->next;
    return place;
}

static void forget(struct token_memory *memory, uint64_t name)
{
    struct token_list **place = find_place(memory, name);
    struct token_list *list = *place;
    if (!list)
        return;
    *place = list->next;
    list_remove(&list->recency);
    memory->bytes -= size_of_list(list->count);
    token_list_release(list);
}

struct token_list *token_memory_find(struct token_memory *memory, const struct routing_key *key)
{
    struct token_list *list = NULL;
    pthread_mutex_lock(&memory->lock);
    for (uint32_t count = key->count; count > 0 && !list; count--)
        list = *find_place(memory, token_memory_name(key, count));
    if (list) {
        list->references++;
        list_remove(&list->recency);
        list_append(&memory->recency, &list->recency);
    }
    pthread_mutex_unlock(&memory->lock);
    return list;
}

struct token_list *token_memory_add(struct token_memory *memory, uint64_t name, struct slice ids)
{
    size_t count = ids.length / sizeof(uint32_t);
    struct token_list *list = malloc(size_of_list(count));
    if (!list)
        return NULL;
    *list = (struct token_list){.references = 1, .name = name, .count = count};
    memcpy(list->ids, ids.data, ids.length);
    if (size_of_list(count) > memory->bytes_max)
        return list;

    list->references++;
    pthread_mutex_lock(&memory->lock);
    forget(memory, name);
    *find_place(memory, name) = list;
    list_append(&memory->recency, &list->recency);
    memory->bytes += size_of_list(count);
    while (memory->bytes > memory->bytes_max)
        forget(memory, CONTAINER_OF(memory->recency.next, struct token_list, recency)->name);
    pthread_mutex_unlock(&memory->lock);
    return list;
}
