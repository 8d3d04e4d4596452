#include "replicas/peers.h"

#include "base/clock.h"
#include "metrics/gauge.h"
#include "placement/peer_load.h"

#include <math.h>
#include <stdlib.h>

enum {
    LINES_MAX = 64 /* Of one peer. Further models' lines go uncounted. */
};

static struct gauge peers_known = {METRIC_SHARED_PEERS};

/* A peer's tables are large, but only the pages of slots in use are ever touched. */
struct peer {
    uint64_t replica;
    double heard_s;
    bool has_census;
    bool is_discounted;

    uint64_t used[TARGETS_MAX / 64]; /* The slots that have ever had open uses. */
    struct changes told;             /* The entries below that count. */
    struct share {
        uint64_t joined; /* Identifies the target that had the slot. */
        struct peer_load load;
        struct open_uses uses;
    } shares[TARGETS_MAX];
    struct branch branches[BRANCH_SLOTS];

    /* The requests that it holds for cache room. */
    size_t line_count;
    struct line {
        uint64_t model;
        uint32_t held;
    } lines[LINES_MAX];
};

struct peer *peers_hear(struct peers *peers, uint64_t replica, double heard_s)
{
    size_t position = 0;
    while (position < peers->count && peers->list[position]->replica != replica)
        position++;

    if (position == peers->count) {
        struct peer *added = position < PEERS_MAX ? calloc(1, sizeof *added) : NULL;
        if (!added)
            return NULL;
        added->replica = replica;
        peers->list[peers->count++] = added;
        gauge_add(&peers_known, 1);
    }
    peers->list[position]->heard_s = heard_s;
    return peers->list[position];
}

size_t peers_count_before(const struct peers *peers, uint64_t replica)
{
    size_t count = 0;
    for (size_t i = 0; i < peers->count; i++)
        count += peers->list[i]->replica < replica;
    return count;
}

struct open_uses *peers_open_uses(struct peers *peers, struct peer *peer,
                                  const struct shared_target *shared)
{
    size_t slot = shared->target->slot;
    changes_add(peer->used, slot);
    changes_add(peers->unsettled.targets, slot);
    return &peer->shares[slot].uses;
}

static void keep_uses(const struct peers *peers, struct share *share, size_t count)
{
    if (share->uses.list.data)
        open_uses_keep(&share->uses, peers->map->control->placement->history, count, clock_now_s());
}

static void destroy_peer(const struct peers *peers, struct peer *peer)
{
    CHANGES_EACH (slot, peer->used)
        keep_uses(peers, &peer->shares[slot], 0);
    free(peer);
}

static bool is_busy(const struct peer *peer)
{
    CHANGES_EACH (slot, peer->told.targets) {
        if (peer->shares[slot].load.in_flight > 0)
            return true;
    }
    return false;
}

void peers_take_load(struct peers *peers, struct peer *peer, const struct shared_target *shared,
                     const struct record *record)
{
    struct target *target = shared->target;
    struct share *share = &peer->shares[target->slot];
    share->joined = target->joined;
    share->load = (struct peer_load){(uint32_t)record->in_flight, (uint32_t)record->prefilling,
                                     record->backlog_tokens, record->context_tokens};
    changes_add(peer->told.targets, target->slot);
    changes_add(peers->unsettled.targets, target->slot);
}

void peers_take_branch(struct peers *peers, struct peer *peer, const struct record *record)
{
    size_t slot = record->branch % BRANCH_SLOTS;
    peer->branches[slot] = (struct branch){record->branch, (uint32_t)record->in_flight};
    changes_add(peer->told.branches, slot);
    changes_add(peers->unsettled.branches, slot);
}

/* Returns `line_count` if the peer has told of no such line. */
static size_t find_line(const struct peer *peer, uint64_t model)
{
    size_t position = 0;
    while (position < peer->line_count && peer->lines[position].model != model)
        position++;
    return position;
}

void peers_take_line(struct peers *peers, struct peer *peer, const struct record *record)
{
    size_t position = find_line(peer, record->model);
    if (position == LINES_MAX)
        return;
    peer->lines[position] = (struct line){record->model, (uint32_t)record->held};
    peer->line_count = MAX(peer->line_count, position + 1);
    peers->have_lines_changed = true;
}

void peers_take_census(struct peers *peers, struct peer *peer)
{
    peers->have_lines_changed |= peer->line_count > 0;
    peer->line_count = 0;
    CHANGES_EACH (slot, peer->told.targets) {
        peer->shares[slot].load = (struct peer_load){0};
        changes_add(peers->unsettled.targets, slot);
    }
    CHANGES_EACH (slot, peer->told.branches) {
        peer->branches[slot].leases = 0;
        changes_add(peers->unsettled.branches, slot);
    }
    peer->told = (struct changes){0};
    peer->has_census = true;
}

void peers_take_farewell(struct peer *peer)
{
    peer->heard_s = -INFINITY;
}

static void settle_target(const struct peers *peers, const struct shared_target *shared)
{
    struct peer_load sum = {0};
    for (size_t i = 0; i < peers->count; i++) {
        struct share *share = &peers->list[i]->shares[shared->target->slot];
        keep_uses(peers, share, share->load.in_flight);
        if (share->joined != shared->target->joined)
            continue;
        sum.in_flight += share->load.in_flight;
        sum.prefilling += share->load.prefilling;
        sum.backlog_tokens += share->load.backlog_tokens;
        sum.context_tokens += share->load.context_tokens;
    }

    /* Prefills end in about the order that they began, so those left are the latest placed. */
    if (sum.prefilling > 0 && sum.prefilling <= MIN(shared->stamp_count, PEER_STAMPS_MAX))
        sum.prefill_stamp =
            shared->stamps[(shared->stamp_count - sum.prefilling) % PEER_STAMPS_MAX];
    target_map_set_peer_load(peers->map, shared, sum);
}

/* As among our own leases, the first branch in a slot keeps it. */
static void settle_branch(struct peers *peers, size_t slot)
{
    struct branch sum = {0};
    for (size_t i = 0; i < peers->count; i++) {
        struct branch branch = peers->list[i]->branches[slot];
        if (sum.leases == 0 || sum.hash == branch.hash)
            sum = (struct branch){branch.hash, sum.leases + branch.leases};
    }

    struct lease_table *lease_table = &peers->map->control->placement->lease_table;
    peer_set_branch(lease_table, slot, sum);
}

static void settle_line(const struct peers *peers, struct model *model)
{
    uint32_t longest = 0;
    for (size_t i = 0; i < peers->count; i++) {
        const struct peer *peer = peers->list[i];
        size_t position = find_line(peer, model->name_hash);
        if (position < peer->line_count)
            longest = MAX(longest, peer->lines[position].held);
    }
    model->traffic.peer_cache_line = longest;
}

/* A model that was out of the view may have missed the end of a line. */
static void settle_lines(struct peers *peers)
{
    const struct fleet_view *view = peers->map->view;
    for (size_t i = 0; view && i <= view->pool_count; i++) {
        struct model *model = fleet_view_pool(view, i)->model;
        if (peers->have_lines_changed || model->traffic.peer_cache_line > 0)
            settle_line(peers, model);
    }
    peers->have_lines_changed = false;
}

void peers_settle(struct peers *peers, double alive_s)
{
    for (size_t i = peers->count; i-- > 0;) {
        struct peer *peer = peers->list[i];
        if (peer->heard_s >= alive_s)
            continue;
        peers_take_census(peers, peer);
        destroy_peer(peers, peer);
        peers->list[i] = peers->list[--peers->count];
        gauge_add(&peers_known, -1);
    }

    CHANGES_EACH (slot, peers->unsettled.targets) {
        if (peers->map->entries[slot].target)
            settle_target(peers, &peers->map->entries[slot]);
    }
    CHANGES_EACH (slot, peers->unsettled.branches)
        settle_branch(peers, slot);
    peers->unsettled = (struct changes){0};
    settle_lines(peers);

    uint32_t busy = 0;
    for (size_t i = 0; i < peers->count; i++)
        busy += is_busy(peers->list[i]);
    peers->map->control->placement->lease_table.busy_peers = busy;
}

static void discount(struct foreign_load *foreign, uint32_t requests)
{
    uint32_t running = MIN(requests, foreign->running);
    foreign->running -= running;
    foreign->waiting -= MIN(requests - running, foreign->waiting);
}

void peers_discount_new(struct peers *peers)
{
    for (size_t i = 0; i < peers->count; i++) {
        struct peer *peer = peers->list[i];
        if (!peer->has_census || peer->is_discounted)
            continue;
        peer->is_discounted = true;
        CHANGES_EACH (slot, peer->told.targets) {
            struct target *target = peers->map->entries[slot].target;
            if (target && target->joined == peer->shares[slot].joined)
                discount(&target->foreign, peer->shares[slot].load.in_flight);
        }
    }
}

void peers_free(struct peers *peers)
{
    for (size_t i = 0; i < peers->count; i++)
        destroy_peer(peers, peers->list[i]);
}
