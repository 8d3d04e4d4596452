#include "metrics/series.h"

#include "base/hash.h"
#include "base/invariant.h"
#include "base/list.h"

#include <pthread.h>
#include <stdlib.h>

const struct metric_spec metric_specs[METRIC_COUNT] = {
#define AS_SPEC(identifier, type, ...) {METRIC_TYPE_##type, __VA_ARGS__},
    METRICS(AS_SPEC)
#undef AS_SPEC
};

const struct bounds *metric_bounds(enum metric metric)
{
    static const struct bounds own = {
        16,
        {0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 240},
        "%.1f"};
    static const struct bounds stack = {
        11, {0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120}, "%.1f"};
    static const struct bounds router = {20,
                                         {0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                          0.5,   1,     2.5,  5,     10,   15,  30,
                                          45,    60,    90,   120,   180,  240},
                                         "%g"};
    static const struct bounds *const by_type[] = {
        [METRIC_TYPE_HISTOGRAM] = &own,
        [METRIC_TYPE_STACK_HISTOGRAM] = &stack,
        [METRIC_TYPE_ROUTER_HISTOGRAM] = &router,
    };
    return by_type[metric_specs[metric].type];
}

uint64_t series_count(const struct series *series)
{
    uint64_t count = 0;
    for (size_t i = 0; i < BUCKET_COUNT; i++)
        count += series->buckets[i];
    return count;
}

enum {
    CHAIN_COUNT = 8192
};

struct entry {
    struct entry *next;
    struct series series;
};

/* One thread's series. Only a scrape ever contends for the lock. It outlives its thread. */
struct shard {
    struct shard *next;
    pthread_mutex_t lock;
    struct entry *chains[CHAIN_COUNT];
};

static pthread_mutex_t shards_lock = PTHREAD_MUTEX_INITIALIZER;
static struct shard *shards;
static _Thread_local struct shard *own_shard;

static struct shard *create_shard(void)
{
    struct shard *shard = calloc(1, sizeof *shard);
    if (!shard)
        return NULL;
    pthread_mutex_init(&shard->lock, NULL);

    pthread_mutex_lock(&shards_lock);
    shard->next = shards;
    shards = shard;
    pthread_mutex_unlock(&shards_lock);
    return shard;
}

static struct series *find_series(struct shard *shard, enum metric metric, struct labels labels)
{
    uint64_t identity = metric;
    for (size_t i = 0; i < METRIC_LABELS_MAX; i++)
        identity = identity * 31 + (uintptr_t)labels.values[i];

    struct entry **place = &shard->chains[hash_scramble(identity) % CHAIN_COUNT];
    for (; *place; place = &(*place)->next) {
        struct series *series = &(*place)->series;
        if (series->metric == metric && memcmp(&series->labels, &labels, sizeof labels) == 0)
            return series;
    }

    *place = malloc(sizeof **place);
    if (!*place)
        return NULL;
    **place = (struct entry){.series = {.metric = metric, .labels = labels}};
    return &(*place)->series;
}

void metrics_record(enum metric metric, struct labels labels, double value)
{
    INVARIANT(metric_specs[metric].type != METRIC_TYPE_GAUGE);
    if (!own_shard)
        own_shard = create_shard();
    if (!own_shard)
        return;

    pthread_mutex_lock(&own_shard->lock);
    struct series *series = find_series(own_shard, metric, labels);
    if (series) {
        series->sum += value;
        const struct bounds *bounds = metric_bounds(metric);
        if (bounds) {
            size_t bucket = 0;
            while (bucket < bounds->count && value > bounds->values[bucket])
                bucket++;
            series->buckets[bucket]++;
        }
    }
    pthread_mutex_unlock(&own_shard->lock);
}

/* Shows `keep` every series, and drops those that it turns down. Needs `shards_lock`. */
static void visit_series(bool (*keep)(const struct series *series, void *context), void *context)
{
    for (struct shard *shard = shards; shard; shard = shard->next) {
        pthread_mutex_lock(&shard->lock);
        for (size_t i = 0; i < CHAIN_COUNT; i++) {
            struct entry **place = &shard->chains[i];
            while (*place) {
                struct entry *entry = *place;
                if (keep(&entry->series, context)) {
                    place = &entry->next;
                } else {
                    *place = entry->next;
                    free(entry);
                }
            }
        }
        pthread_mutex_unlock(&shard->lock);
    }
}

static bool lacks_label(const struct series *series, void *label_value)
{
    for (size_t i = 0; i < METRIC_LABELS_MAX; i++) {
        if (!label_value || series->labels.values[i] == label_value)
            return false;
    }
    return true;
}

void metrics_forget(const char *label_value)
{
    pthread_mutex_lock(&shards_lock);
    visit_series(lacks_label, (void *)label_value);
    pthread_mutex_unlock(&shards_lock);
}

void metrics_reset(void)
{
    metrics_forget(NULL);
}

static bool copy_series(const struct series *series, void *all)
{
    BUFFER_PUSH(all, *series);
    return true;
}

void series_collect(struct buffer *all)
{
    pthread_mutex_lock(&shards_lock);
    visit_series(copy_series, all);
    gauges_collect(all);
}

void series_release(void)
{
    pthread_mutex_unlock(&shards_lock);
}
