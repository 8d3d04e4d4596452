#include "proxy/observe/journal.h"

#include <math.h>
#include <stdlib.h>

void journal_init(struct journal *journal)
{
    pthread_mutex_init(&journal->lock, NULL);
    list_init(&journal->shards);
}

void journal_shard_open(struct journal_shard *shard, struct journal *journal)
{
    shard->journal = journal;
    pthread_mutex_init(&shard->lock, NULL);
    list_init(&shard->open);
    list_init(&shard->ended);

    pthread_mutex_lock(&journal->lock);
    list_append(&journal->shards, &shard->link);
    pthread_mutex_unlock(&journal->lock);
}

void journal_shard_close(struct journal_shard *shard)
{
    pthread_mutex_lock(&shard->journal->lock);
    list_remove(&shard->link);
    pthread_mutex_unlock(&shard->journal->lock);

    LIST_EACH (link, &shard->ended)
        record_destroy(CONTAINER_OF(link, struct record, link));
}

void journal_shard_begin(struct journal_shard *shard, struct record *record)
{
    list_append(&shard->open, &record->link);
}

void journal_shard_end(struct journal_shard *shard, struct record *record, uint64_t kept)
{
    uint64_t latest = record->number = ++shard->journal->endings;
    list_remove(&record->link);
    list_append(&shard->ended, &record->link);

    LIST_EACH (link, &shard->ended) {
        struct record *oldest = CONTAINER_OF(link, struct record, link);
        if (oldest->number + kept > latest)
            break;
        list_remove(link);
        record_destroy(oldest);
    }
}

/* A record that answers the query, and where its JSON lies once it has been written. */
struct find {
    double arrived_s;
    size_t start;
    size_t length;
};

struct reading {
    const struct journal_query *query;
    uint64_t latest;
    double since_s;
    struct buffer finds;
    struct buffer *text; /* NULL to take only their times. */
};

static void read_list(struct reading *reading, const struct list *records)
{
    const struct journal_query *query = reading->query;
    LIST_EACH (link, records) {
        const struct record *record = CONTAINER_OF(link, struct record, link);
        bool has_expired = record->number > 0 && record->number + query->kept <= reading->latest;
        struct slice id = query->is_prefix ? slice_first(record->id, query->id.length) : record->id;
        if (has_expired || record->arrived_s < reading->since_s ||
            (query->id.data && !slice_equal(id, query->id)))
            continue;

        struct find find = {record->arrived_s};
        if (reading->text) {
            find.start = reading->text->length;
            record_write(record, reading->text);
            find.length = reading->text->length - find.start;
        }
        BUFFER_PUSH(&reading->finds, find);
    }
}

static int compare_newest_first(const void *left, const void *right)
{
    double difference =
        ((const struct find *)right)->arrived_s - ((const struct find *)left)->arrived_s;
    return (difference > 0) - (difference < 0);
}

/* Returns the number of finds that are within the limit. */
static size_t read_shards(struct journal *journal, struct reading *reading)
{
    buffer_clear(&reading->finds);
    pthread_mutex_lock(&journal->lock);
    LIST_EACH (link, &journal->shards) {
        struct journal_shard *shard = CONTAINER_OF(link, struct journal_shard, link);
        pthread_mutex_lock(&shard->lock);
        read_list(reading, &shard->open);
        read_list(reading, &shard->ended);
        pthread_mutex_unlock(&shard->lock);
    }
    pthread_mutex_unlock(&journal->lock);

    size_t count = reading->finds.length / sizeof(struct find);
    if (count > 0)
        qsort(reading->finds.data, count, sizeof(struct find), compare_newest_first);
    return MIN(count, reading->query->limit);
}

size_t journal_read(struct journal *journal, const struct journal_query *query, struct buffer *out)
{
    /* Writing is the slow part, so a first pass finds how far back it need go. */
    struct reading reading = {query, journal->endings, .since_s = -INFINITY};
    struct buffer text = {0};
    size_t count = read_shards(journal, &reading);
    if (count > 0) {
        reading.since_s = ((const struct find *)(void *)reading.finds.data)[count - 1].arrived_s;
        reading.text = &text;
        count = read_shards(journal, &reading);
    }

    out->failed |= text.failed || reading.finds.failed;
    for (size_t i = 0; i < count && !out->failed; i++) {
        const struct find *find = (const struct find *)(void *)reading.finds.data + i;
        if (i > 0)
            buffer_append_byte(out, ',');
        buffer_append(out, (struct slice){text.data + find->start, find->length});
    }
    buffer_free(&text);
    buffer_free(&reading.finds);
    return count;
}
