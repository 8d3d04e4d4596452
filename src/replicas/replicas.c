#include "replicas/replicas.h"

#include "base/clock.h"
#include "discovery/discovery.h"
#include "monitor/monitor.h"
#include "replicas/quotas.h"
#include "replicas/receiver.h"
#include "replicas/sender.h"
#include "replicas/store.h"

#include <stdlib.h>

static const double tick_s = 0.05;

/*
 * News goes out at once, so that a burst spread over the replicas does not herd. Only when it
 * keeps coming are batches spaced, which bounds the store's work whatever the rate of requests.
 */
static const double batch_pause_s = 0.005;
static const double burst_batches = 32;

static const double censuses_per_timeout = 4;

/* The log is of no use until the engines are known, which discovery may take this long over. */
static const double fleet_wait_s = 10;

struct replicas {
    const struct control *control;
    struct store *store;
    struct shared_quotas *quotas;
    struct target_map map;
    struct sender sender;
    struct receiver receiver;

    struct alarm *tick;
    struct alarm *pause;
    double paced_until_s;
    double census_due_s;
    double connected_s; /* When it last was. */

    double join_due_s; /* Zero until asked to warm up. */
    bool has_joined;
    void (*ready)(void *owner); /* NULL unless clients are waiting. */
    void *owner;
    double ready_due_s;
};

static void send_news(void *owner)
{
    struct replicas *replicas = owner;
    if (!store_is_ready(replicas->store))
        return;

    double now_s = clock_now_s();
    if (now_s < replicas->paced_until_s) {
        alarm_set(replicas->pause, replicas->paced_until_s - now_s);
        return;
    }
    struct slice batch = sender_next_batch(&replicas->sender);
    if (!batch.data)
        return;
    store_append(replicas->store, batch);
    replicas->paced_until_s =
        MAX(replicas->paced_until_s, now_s - burst_batches * batch_pause_s) + batch_pause_s;
}

static void on_news(struct task *wakeup)
{
    send_news(CONTAINER_OF(wakeup, struct replicas, sender.outbox.wakeup));
}

static void on_ready(void *owner, bool is_new)
{
    struct replicas *replicas = owner;
    replicas->sender.owes_census |= is_new;
    replicas->sender.owes_review |= is_new;
    send_news(replicas);
}

static void on_read(void *owner, struct slice batch, double written_s)
{
    receiver_take(&((struct replicas *)owner)->receiver, batch, written_s);
}

static void let_clients_in(void *owner)
{
    struct replicas *replicas = owner;
    void (*ready)(void *owner) = replicas->ready;
    replicas->ready = NULL;
    replicas->map.has_started = true;
    if (ready)
        ready(replicas->owner);
}

static void on_lost(void *owner)
{
    struct replicas *replicas = owner;
    double timeout_s = replicas->control->options->store_timeout_s;
    if (replicas->map.has_started)
        sender_retell_restarts(&replicas->sender, replicas->connected_s - 2 * timeout_s);
    let_clients_in(replicas);
}

static bool knows_fleet(const struct replicas *replicas)
{
    for (enum discovered source = 0; source < DISCOVERED_COUNT; source++) {
        if (discovery_is_pending(source))
            return false;
    }
    return replicas->map.count > 0;
}

static void join_if_due(struct replicas *replicas, bool engines_were_asked)
{
    if (replicas->has_joined || replicas->join_due_s == 0)
        return;
    replicas->has_joined =
        (knows_fleet(replicas) && engines_were_asked) || clock_now_s() >= replicas->join_due_s;
    if (!replicas->has_joined)
        return;
    replicas->ready_due_s = clock_now_s() + replicas->control->options->store_timeout_s;
    store_connect(replicas->store);
}

static void on_tick(void *owner)
{
    struct replicas *replicas = owner;
    const struct options *options = replicas->control->options;
    double now_s = clock_now_s();
    alarm_set(replicas->tick, MIN(tick_s, options->store_timeout_s / censuses_per_timeout / 2));

    target_map_follow(&replicas->map);
    receiver_expire(&replicas->receiver);
    receiver_deal_lanes(&replicas->receiver);
    join_if_due(replicas, replicas->control->monitor->first_runs_pending == 0);
    if (replicas->ready && now_s >= replicas->ready_due_s)
        let_clients_in(replicas);

    /* After a long outage the peers have dropped LMCache's workers; old heartbeats would revive
     * them. */
    if (store_is_connected(replicas->store))
        replicas->connected_s = now_s;
    else if (now_s - replicas->connected_s > options->lmcache_worker_timeout_s)
        sender_drop_messages(&replicas->sender);

    if (store_is_connected(replicas->store) && now_s >= replicas->census_due_s) {
        replicas->census_due_s = now_s + options->store_timeout_s / censuses_per_timeout;
        replicas->sender.owes_census = true;
        store_tend(replicas->store);
    }
    replicas->sender.owes_review = true;
    send_news(replicas);
}

bool replicas_warm_up(struct replicas *replicas, void (*ready)(void *owner), void *owner)
{
    if (replicas->join_due_s == 0) {
        replicas->join_due_s = clock_now_s() + fleet_wait_s;
        target_map_follow(&replicas->map);
        replicas->ready = knows_fleet(replicas) ? ready : NULL;
        replicas->owner = owner;
        join_if_due(replicas, true);
    }
    return replicas->ready != NULL;
}

void replicas_relay(struct replicas *replicas, struct slice message)
{
    sender_add_message(&replicas->sender, message);
    send_news(replicas);
}

void replicas_listen(struct replicas *replicas, replicas_listener *listener, void *owner)
{
    replicas->receiver.listener = listener;
    replicas->receiver.listener_owner = owner;
}

bool replicas_start(const struct control *control, struct replicas **started,
                    struct problem *problem)
{
    static const struct store_events events = {on_ready, on_read, let_clients_in, on_lost};

    if (!control->options->store_url || control->options->store_url[0] == '\0')
        return true;
    struct replicas *replicas = *started = calloc(1, sizeof *replicas);
    if (!replicas)
        return problem_set(problem, "out of memory");

    replicas->control = control;
    replicas->connected_s = clock_now_s();
    replicas->sender.map = replicas->receiver.map = &replicas->map;
    replicas->receiver.peers.map = &replicas->map;
    replicas->receiver.lanes.outbox = &replicas->sender.outbox;
    replicas->sender.replica = replicas->receiver.replica = (uint32_t)random_seed();
    outbox_init(&replicas->sender.outbox, control->loop, on_news);

    replicas->tick = alarm_create(control->loop, on_tick, replicas);
    replicas->pause = alarm_create(control->loop, send_news, replicas);
    if (!target_map_init(&replicas->map, control) || !replicas->tick || !replicas->pause)
        return problem_set(problem, "out of memory");
    replicas->store = store_create(control, &events, replicas, problem);
    if (!replicas->store)
        return false;
    replicas->quotas =
        shared_quotas_start(control, store_address(replicas->store), replicas->sender.replica);
    if (!replicas->quotas)
        return problem_set(problem, "out of memory");

    control->placement->lease_table.outbox = &replicas->sender.outbox;
    control->placement->lease_table.peer_branches = replicas->receiver.peers.branches;
    alarm_set(replicas->tick, tick_s);
    return true;
}

/* Without waiting: if it does not arrive, our load expires by itself. */
static void say_farewell(struct replicas *replicas)
{
    replicas->sender.owes_farewell = true;
    struct slice batch = sender_next_batch(&replicas->sender);
    if (batch.data)
        store_append(replicas->store, batch);
}

void replicas_stop(struct replicas *replicas)
{
    if (!replicas)
        return;
    if (replicas->store && store_is_connected(replicas->store))
        say_farewell(replicas);

    replicas->control->placement->lease_table.outbox = NULL;
    replicas->control->placement->lease_table.peer_branches = NULL;
    shared_quotas_stop(replicas->quotas);
    store_destroy(replicas->store);
    sender_free(&replicas->sender);
    receiver_free(&replicas->receiver);
    target_map_free(&replicas->map);
    alarm_destroy(replicas->tick);
    alarm_destroy(replicas->pause);
    free(replicas);
}
