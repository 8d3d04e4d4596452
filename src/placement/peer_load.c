#include "placement/peer_load.h"

struct peer_load peer_load_of_ours(struct lease_table *lease_table, struct target *target,
                                   double now_s)
{
    struct load *load = &target->load;
    pthread_mutex_lock(&lease_table->lock);
    load_drain(load, now_s);
    struct peer_load ours = {load->in_flight, load->prefilling, load->backlog_tokens,
                             load->context_tokens};
    pthread_mutex_unlock(&lease_table->lock);
    return ours;
}

struct branch peer_branch_of_ours(struct lease_table *lease_table, size_t slot)
{
    pthread_mutex_lock(&lease_table->lock);
    struct branch ours = lease_table->branches[slot];
    pthread_mutex_unlock(&lease_table->lock);
    return ours;
}

void peer_set_load(struct lease_table *lease_table, struct target *target, struct peer_load load,
                   double now_s)
{
    struct peer_load *peers = &target->peers;
    pthread_mutex_lock(&lease_table->lock);
    if (peers->backlog_tokens > 0 && load.backlog_tokens == 0)
        peers->cleared_s = now_s;
    peers->in_flight = load.in_flight;
    peers->prefilling = load.prefilling;
    peers->backlog_tokens = load.backlog_tokens;
    peers->context_tokens = load.context_tokens;
    peers->prefill_stamp = load.prefill_stamp;
    pthread_mutex_unlock(&lease_table->lock);
}

void peer_set_branch(struct lease_table *lease_table, size_t slot, struct branch branch)
{
    pthread_mutex_lock(&lease_table->lock);
    lease_table->peer_branches[slot] = branch;
    pthread_mutex_unlock(&lease_table->lock);
}

void peer_note_placement(struct lease_table *lease_table, struct target *target, double now_s)
{
    pthread_mutex_lock(&lease_table->lock);
    lease_table_note_use(lease_table, &target->load, now_s);
    pthread_mutex_unlock(&lease_table->lock);
}
