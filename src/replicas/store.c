/*
 * A read waits in the store until there is news, so reading has a link of its own. On joining:
 *
 *     writer:  agree on the seed -> append the first batch -> append, append...
 *     reader:                                              -> read on from where it left off
 */
#include "replicas/store.h"

#include "base/clock.h"
#include "base/log.h"
#include "metrics/gauge.h"
#include "replicas/link.h"
#include "replicas/log_cursor.h"
#include "replicas/seed.h"

#include <math.h>
#include <stdlib.h>

static struct gauge connected = {METRIC_SHARED_CONNECTED};

/* How long the store keeps an entry, and both keys once no replica is left. */
#define LIFETIME_S 3600
#define LIFETIME_TEXT "3600"

#define ENTRIES_PER_READ "256"

static const double retry_pause_min_s = 0.05;
static const double retry_pause_max_s = 1;

enum progress {
    PROGRESS_ALONE,
    PROGRESS_GREETING,    /* Waiting for the seed. */
    PROGRESS_JOINING,     /* Waiting for the first batch to be confirmed. */
    PROGRESS_CATCHING_UP, /* Reading up to that batch. */
    PROGRESS_FOLLOWING,
};

struct store {
    const struct control *control;
    const struct store_events *events;
    void *owner;
    struct store_address address;
    struct buffer seed_key;
    struct buffer log_key;

    enum progress progress;
    struct link writer;
    struct link reader;
    struct alarm *retry;
    double retry_pause_s;
    uint64_t complaint; /* A hash of the last one logged. */

    struct seed seed;
    struct log_cursor cursor;
    struct entry_id first_appended;
    bool is_appending;
    double appended_s;
    double clock_lead_s; /* How far the store's clock is ahead of ours. */
};

static void on_failure(void *owner, const char *cause, const char *detail)
{
    struct store *store = owner;
    uint64_t complaint = hash_bytes(slice_of(detail), 0);
    LOG_AT(complaint == store->complaint ? LOG_DEBUG : LOG_WARNING,
           "going on alone, without the shared store at %s: %s", store->address.url.authority,
           detail);
    store->complaint = complaint;
    metrics_count(METRIC_SHARED_FAILURES, LABELS(cause));
    gauge_set(&connected, 0);

    link_close(&store->writer);
    link_close(&store->reader);
    store->progress = PROGRESS_ALONE;
    store->is_appending = false;
    alarm_set(store->retry, store->retry_pause_s);
    store->retry_pause_s = MIN(store->retry_pause_s * 2, retry_pause_max_s);
    store->events->lost(store->owner);
}

static void trim(struct store *store, struct entry_id first_kept)
{
    struct entry_id_text id = entry_id_write(first_kept);
    LINK_SEND(&store->writer, NULL, SLICE("XTRIM"), buffer_slice(&store->log_key), SLICE("MINID"),
              slice_of(id.text));
    link_flush(&store->writer);
}

static void on_entries(void *owner, const redisReply *reply);

static void read_on(struct store *store)
{
    char wait_ms[24];
    snprintf(wait_ms, sizeof wait_ms, "%.0f", store->reader.timeout_s * 1000 / 2);
    struct entry_id_text last = entry_id_write(store->cursor.last);
    LINK_SEND(&store->reader, on_entries, SLICE("XREAD"), SLICE("COUNT"), SLICE(ENTRIES_PER_READ),
              SLICE("BLOCK"), slice_of(wait_ms), SLICE("STREAMS"), buffer_slice(&store->log_key),
              slice_of(last.text));
    link_flush(&store->reader);
}

static void finish_joining(struct store *store)
{
    log_info("sharing state through the store at %s", store->address.url.authority);
    gauge_set(&connected, 1);
    store->progress = PROGRESS_FOLLOWING;
    store->retry_pause_s = retry_pause_min_s;
    store->complaint = 0;
    store->events->caught_up(store->owner);
}

/* The reply is [[key, [[id, [field, batch]], ...]]], or nil if nothing came in time. */
static void on_entries(void *owner, const redisReply *reply)
{
    struct store *store = owner;
    const redisReply *entries = reply_item(reply_item(reply, 0), 1);
    for (size_t i = 0; reply_item(entries, i); i++) {
        const redisReply *entry = reply_item(entries, i);
        struct entry_id id;
        if (!entry_id_read(reply_string(reply_item(entry, 0)), &id)) {
            on_failure(store, "malformed", "it sent an entry without an id");
            return;
        }

        struct slice batch = reply_string(reply_item(reply_item(entry, 1), 1));
        struct entry_id first_kept;
        if (log_cursor_advance(&store->cursor, id, batch.length,
                               store->control->options->store_bytes, &first_kept))
            trim(store, first_kept);
        store->events->read(store->owner, batch, (double)id.unix_ms / 1000 - store->clock_lead_s);
    }

    read_on(store);
    if (store->progress == PROGRESS_CATCHING_UP &&
        !entry_id_precedes(store->cursor.last, store->first_appended))
        finish_joining(store);
}

/* The id was made between sending and now, and the estimate moves only as far as it must. */
static void compare_clocks(struct store *store, struct entry_id id)
{
    double least_s = (double)id.unix_ms / 1000 - clock_now_s();
    double most_s = (double)(id.unix_ms + 1) / 1000 - store->appended_s;
    store->clock_lead_s = MIN(MAX(store->clock_lead_s, least_s), most_s);
}

static void on_appended(void *owner, const redisReply *reply)
{
    struct store *store = owner;
    struct entry_id id;
    if (!entry_id_read(reply_string(reply), &id)) {
        on_failure(store, "malformed", "it gave a batch no id");
        return;
    }
    compare_clocks(store, id);

    if (store->progress == PROGRESS_JOINING) {
        /* This is a new log, on a server whose clock is behind that of the last. */
        if (!entry_id_precedes(store->cursor.last, id))
            store->cursor = (struct log_cursor){0};
        store->first_appended = id;
        store->progress = PROGRESS_CATCHING_UP;
        read_on(store);
    }
    store->is_appending = false;
    store->events->ready(store->owner, false);
}

void store_append(struct store *store, struct slice batch)
{
    struct slice key = buffer_slice(&store->log_key);
    store->is_appending = true;
    store->appended_s = clock_now_s();
    LINK_SEND(&store->writer, on_appended, SLICE("XADD"), key, SLICE("*"), SLICE("b"), batch);
    LINK_SEND(&store->writer, NULL, SLICE("EXPIRE"), key, SLICE(LIFETIME_TEXT));
    link_flush(&store->writer);
}

static void take_seed(struct store *store, struct slice stored)
{
    struct slice key = buffer_slice(&store->seed_key);
    enum seed_outcome outcome = seed_compare(&store->seed, stored);
    struct seed_text ours = seed_write(store->seed);

    if (outcome == SEED_UNREADABLE)
        metrics_count(METRIC_SHARED_DROPPED, LABELS("unreadable"));
    else if (outcome == SEED_OUTRANKED)
        LINK_SEND(&store->writer, NULL, SLICE("SET"), key, slice_of(ours.text), SLICE("EX"),
                  SLICE(LIFETIME_TEXT));
    else
        LINK_SEND(&store->writer, NULL, SLICE("EXPIRE"), key, SLICE(LIFETIME_TEXT));
    link_flush(&store->writer);

    *store->control->shared_secret = store->seed.value;
    if (*store->control->key_seed != KEY_SEED_FIXED &&
        atomic_exchange(store->control->key_seed, store->seed.value) != store->seed.value)
        log_info("adopted the hash seed of the other replicas");
}

static void on_seed(void *owner, const redisReply *reply)
{
    struct store *store = owner;
    if (reply_string(reply).data)
        take_seed(store, reply_string(reply));
    if (store->progress == PROGRESS_GREETING) {
        store->progress = PROGRESS_JOINING;
        store->events->ready(store->owner, true);
    }
}

static void ask_for_seed(struct store *store)
{
    struct slice key = buffer_slice(&store->seed_key);
    struct seed_text ours = seed_write(store->seed);
    LINK_SEND(&store->writer, NULL, SLICE("SET"), key, slice_of(ours.text), SLICE("NX"),
              SLICE("EX"), SLICE(LIFETIME_TEXT));
    LINK_SEND(&store->writer, on_seed, SLICE("GET"), key);
}

void store_tend(struct store *store)
{
    ask_for_seed(store);
    double oldest_unix_s = clock_now_s() + store->clock_lead_s - LIFETIME_S;
    trim(store, (struct entry_id){(uint64_t)(MAX(oldest_unix_s, 0) * 1000)});
}

void store_connect(struct store *store)
{
    struct loop *loop = store->control->loop;
    double timeout_s = store->control->options->store_timeout_s;
    struct tls_context *trust = store->address.url.tls_context;
    struct problem problem;
    if (trust && tls_context_files_changed(trust) && !tls_context_reload(trust, &problem))
        log_warning("keeping the old TLS files for the shared store: %s", problem.message);

    if (!link_open(&store->writer, loop, &store->address, timeout_s) ||
        !link_open(&store->reader, loop, &store->address, timeout_s)) {
        on_failure(store, "unreachable", "out of memory");
        return;
    }
    store->progress = PROGRESS_GREETING;
    ask_for_seed(store);
}

static void on_retry(void *owner)
{
    store_connect(owner);
}

const struct store_address *store_address(const struct store *store)
{
    return &store->address;
}

bool store_is_connected(const struct store *store)
{
    return store->progress >= PROGRESS_JOINING;
}

bool store_is_ready(const struct store *store)
{
    return store_is_connected(store) && !store->is_appending;
}

static bool read_options(struct store *store, struct problem *problem)
{
    const struct options *options = store->control->options;
    if (!store_address_read(&store->address, options->store_url, options->store_password, problem))
        return false;

    buffer_printf(&store->seed_key, "%s:seed", options->store_prefix);
    buffer_printf(&store->log_key, "%s:log", options->store_prefix);
    if (store->seed_key.failed || store->log_key.failed)
        return problem_set(problem, "out of memory");

    if (!store->address.url.tls)
        return !options->store_authority ||
               problem_set(problem, "--shared-state-tls-ca needs a rediss:// URL");
    struct tls_files files = {.authority = {"--shared-state-tls-ca", options->store_authority}};
    store->address.url.tls_context = tls_context_create(TLS_CLIENT, &files, problem);
    return store->address.url.tls_context != NULL;
}

struct store *store_create(const struct control *control, const struct store_events *events,
                           void *owner, struct problem *problem)
{
    struct store *store = malloc(sizeof *store);
    if (store)
        *store = (struct store){
            .control = control,
            .events = events,
            .owner = owner,
            .writer = {on_failure, store},
            .reader = {on_failure, store},
            .retry = alarm_create(control->loop, on_retry, store),
            .retry_pause_s = retry_pause_min_s,
            .seed.value = *control->shared_secret,
            .clock_lead_s = -INFINITY,
        };
    if (!store || !store->retry)
        problem_set(problem, "out of memory");
    else if (read_options(store, problem))
        return store;
    store_destroy(store);
    return NULL;
}

void store_destroy(struct store *store)
{
    if (!store)
        return;
    link_close(&store->writer);
    link_close(&store->reader);
    alarm_destroy(store->retry);
    tls_context_destroy(store->address.url.tls_context);
    store_address_free(&store->address);
    buffer_free(&store->seed_key);
    buffer_free(&store->log_key);
    free(store);
}
