/* An engine's targets: itself, or its data-parallel ranks. */
#include "fleet/state.h"

#include "base/clock.h"
#include "fleet/connector_state.h"

#include <stdio.h>
#include <stdlib.h>

struct target *target_create(struct engine *engine, int rank)
{
    struct fleet *fleet = engine->fleet;
    uint32_t slot = 0;
    while (slot < TARGETS_MAX && fleet->slot_taken[slot])
        slot++;
    if (slot == TARGETS_MAX || engine->target_count > RANKS_MAX)
        return NULL;

    size_t name_size = strlen(engine->url.text) + sizeof "@-2147483648";
    struct target *target = calloc(1, sizeof *target + sizeof *target->connector + name_size);
    if (!target)
        return NULL;
    target->connector = (struct connector_state *)(target + 1);
    target->name = (char *)(target->connector + 1);
    snprintf(target->name, name_size, rank == NO_RANK ? "%s" : "%s@%d", engine->url.text, rank);
    target->engine = engine;
    target->rank = rank;
    target->slot = slot;
    target->joined = identity_create();
    target->identity = target->joined;
    capacity_init(&target->capacity, fleet->cache_tokens);
    target->foreign.sampled_s = clock_now_s();
    list_init(&target->load.prefills);
    list_init(&target->load.backlog);
    list_init(&target->load.holds);

    fleet->slot_taken[slot] = true;
    fleet_changed(fleet);
    engine->targets[engine->target_count] = target;
    engine->target_count++;
    return target;
}

void target_destroy(struct target *target)
{
    target->engine->fleet->slot_taken[target->slot] = false;
    free(target->rings);
    free(target);
}

static void set_retired(struct target *target, bool retired)
{
    if (target->retired == retired)
        return;
    target->retired = retired;
    target->identity = identity_create();
    fleet_changed(target->engine->fleet);
}

static struct target *add_rank(struct engine *engine, int rank)
{
    struct target *target = NULL;
    for (size_t i = 1; i < engine->target_count && !target; i++) {
        if (engine->targets[i]->rank == rank)
            target = engine->targets[i];
    }
    if (!target)
        target = target_create(engine, rank);
    if (target) {
        set_retired(target, false);
        set_retired(engine->targets[0], true);
    }
    return target;
}

struct target *fleet_add_rank(struct engine *engine, int rank)
{
    pthread_mutex_lock(&engine->fleet->lock);
    struct target *target = add_rank(engine, rank);
    pthread_mutex_unlock(&engine->fleet->lock);
    return target;
}

void fleet_retire_rank(struct target *target)
{
    pthread_mutex_lock(&target->engine->fleet->lock);
    set_retired(target, true);
    pthread_mutex_unlock(&target->engine->fleet->lock);
}

void fleet_set_ranks(struct engine *engine, const int *ranks, size_t count)
{
    pthread_mutex_lock(&engine->fleet->lock);
    for (size_t i = 1; i < engine->target_count; i++) {
        size_t position = 0;
        while (position < count && ranks[position] != engine->targets[i]->rank)
            position++;
        if (position == count)
            set_retired(engine->targets[i], true);
    }

    bool any_added = false;
    for (size_t i = 0; i < count; i++)
        any_added |= add_rank(engine, ranks[i]) != NULL;
    set_retired(engine->targets[0], any_added);
    pthread_mutex_unlock(&engine->fleet->lock);
}

struct kv_peer fleet_read_peer(const struct target *target)
{
    pthread_mutex_lock(&target->engine->fleet->lock);
    struct kv_peer peer = target->connector->peer;
    pthread_mutex_unlock(&target->engine->fleet->lock);
    return peer;
}

void fleet_write_peer(struct target *target, const struct kv_peer *peer)
{
    pthread_mutex_lock(&target->engine->fleet->lock);
    target->connector->peer = *peer;
    target->connector->has_engine_id = peer->engine_id[0] != '\0';
    fleet_changed(target->engine->fleet);
    pthread_mutex_unlock(&target->engine->fleet->lock);
}
