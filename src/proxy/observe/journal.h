/*
 * The records of open requests, and of those that ended last. Each loop writes in a book of its
 * own, whose lock only a reader ever contends for.
 */
#pragma once

#include "proxy/observe/record.h"

#include <pthread.h>

/* Starts as all zeros, and then journal_init. */
struct journal {
    pthread_mutex_t lock; /* Of the list of books. */
    struct list books;
    _Atomic uint64_t endings;
};

struct book {
    struct journal *journal;
    struct list link;
    pthread_mutex_t lock; /* Hold it to change a record that is in the book. */
    struct list open;     /* Both have the oldest first. */
    struct list ended;
};

void journal_init(struct journal *journal);

void book_open(struct book *book, struct journal *journal);
void book_close(struct book *book); /* Once its requests have ended. */

/* Both need the book's lock. The book owns the record from the first. */
void book_begin(struct book *book, struct record *record);
void book_end(struct book *book, struct record *record, uint64_t kept);

struct journal_query {
    uint64_t kept; /* How many endings back to look. */
    size_t limit;
    struct slice id; /* Absent for any. */
};

/* Appends the latest to arrive, newest first, as JSON with commas between. Returns their number. */
size_t journal_read(struct journal *journal, const struct journal_query *query, struct buffer *out);
