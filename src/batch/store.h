/*
 * The folder at --file-storage-path:
 *
 *     batches.sqlite   the files' names and owners, the jobs, and the lines that have no result yet
 *     files/ID         each uploaded file, and each job's output file and error file
 *
 * One thread uses the store at a time; see disk.h. The first failure sets `has_failed` and turns
 * later queries into no-ops, so that a task checks once, at its end.
 */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"

#include <sqlite3.h>

enum {
    STORE_FORMAT_VERSION = 1,
    STORE_ID_BYTES = 48, /* With the terminator. */
    STORE_STATEMENTS_MAX = 64,
    STORE_KEPT_S = 30 * 24 * 3600, /* The usual life of a file, and of an ended job's record. */
};

/* A file's or job's owner is this and a tenant's name, "key:" and a key's digest, or empty. */
#define TENANT_OWNER "tenant:"

struct store {
    sqlite3 *database;
    int files; /* The folder's descriptor. */
    size_t bytes_max;
    _Atomic size_t uploading_bytes; /* In files that have no row yet. */

    bool has_failed;
    bool is_disk_full;
    struct problem problem;

    /* Each query is prepared once, and is known by the address of its text. */
    struct statement {
        const char *query;
        sqlite3_stmt *prepared;
    } statements[STORE_STATEMENTS_MAX];
};

/* `path` is NULL for the default. Call store_close whatever the result. */
bool store_open(struct store *store, const char *path, size_t bytes_max, struct problem *problem);
void store_close(struct store *store);

/* Ends a piece of work: rolls back what it left uncommitted, and says whether all went well. */
bool store_settle(struct store *store);

/* Notes a failure of a system call, by `errno`. Returns false. */
bool store_fail(struct store *store, const char *action);

/* Whether that many more bytes would stay within --file-storage-size. */
bool store_has_room(struct store *store, size_t bytes);

/*
 * A full storage pauses every tenant's jobs, so no tenant may fill it by itself. False means that
 * the owner is a tenant whose files take over `multiple` times the room that is left.
 */
bool store_leaves_room(struct store *store, const char *owner, double multiple);

/* Ids sort by the time of their making, so a page can follow an object that has been deleted. */
void store_make_id(char id[STORE_ID_BYTES], const char *prefix);

/* These take a file's id, or a descriptor for it. A failure to open gives -1. */
int store_open_file(struct store *store, const char *id, int flags);
bool store_read(struct store *store, int file, int64_t offset, size_t length, struct buffer *out);
bool store_write(struct store *store, int file, int64_t offset, struct slice bytes);
bool store_sync(struct store *store, int file);

/* Removes the content first, since on a full disk that makes room to remove the row. */
void store_remove_file(struct store *store, const char *id);
