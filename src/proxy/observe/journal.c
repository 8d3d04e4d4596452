#include "proxy/observe/journal.h"

#include <math.h>
#include <stdlib.h>

void journal_init(struct journal *journal)
{
    pthread_mutex_init(&journal->lock, NULL);
    list_init(&journal->books);
}

void book_open(struct book *book, struct journal *journal)
{
    book->journal = journal;
    pthread_mutex_init(&book->lock, NULL);
    list_init(&book->open);
    list_init(&book->ended);

    pthread_mutex_lock(&journal->lock);
    list_append(&journal->books, &book->link);
    pthread_mutex_unlock(&journal->lock);
}

void book_close(struct book *book)
{
    pthread_mutex_lock(&book->journal->lock);
    list_remove(&book->link);
    pthread_mutex_unlock(&book->journal->lock);

    LIST_EACH (link, &book->ended)
        record_destroy(CONTAINER_OF(link, struct record, link));
}

void book_begin(struct book *book, struct record *record)
{
    list_append(&book->open, &record->link);
}

void book_end(struct book *book, struct record *record, uint64_t kept)
{
    uint64_t latest = record->number = ++book->journal->endings;
    list_remove(&record->link);
    list_append(&book->ended, &record->link);

    LIST_EACH (link, &book->ended) {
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
        if (has_expired || record->arrived_s < reading->since_s ||
            (query->id.data && !slice_equal(record->id, query->id)))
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
static size_t read_books(struct journal *journal, struct reading *reading)
{
    buffer_clear(&reading->finds);
    pthread_mutex_lock(&journal->lock);
    LIST_EACH (link, &journal->books) {
        struct book *book = CONTAINER_OF(link, struct book, link);
        pthread_mutex_lock(&book->lock);
        read_list(reading, &book->open);
        read_list(reading, &book->ended);
        pthread_mutex_unlock(&book->lock);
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
    size_t count = read_books(journal, &reading);
    if (count > 0) {
        reading.since_s = ((const struct find *)(void *)reading.finds.data)[count - 1].arrived_s;
        reading.text = &text;
        count = read_books(journal, &reading);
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
