#include "batch/store.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "batch/sql.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    ID_DIGITS = 30
};

/* The exclusive lock lasts as long as the process, and is what keeps a second router out. */
static const char settings[] = "PRAGMA locking_mode = EXCLUSIVE;"
                               "PRAGMA journal_mode = WAL;"
                               "PRAGMA synchronous = FULL;"
                               "PRAGMA secure_delete = ON;"
                               "PRAGMA temp_store = MEMORY;"
                               "BEGIN EXCLUSIVE";

/* A change here needs a new STORE_FORMAT_VERSION, and a way to read the old one. */
static const char schema[] =
    /* `name` is a JSON string. A file that a job is still writing has no `expires_at`. */
    "CREATE TABLE files (id TEXT PRIMARY KEY, owner TEXT, name TEXT, purpose TEXT, bytes INTEGER,"
    "  created_at INTEGER, expires_at INTEGER);"
    "CREATE INDEX files_by_owner ON files (owner, id);"
    "CREATE INDEX files_by_expiry ON files (expires_at);"

    "CREATE TABLE totals (bytes INTEGER);"
    "INSERT INTO totals VALUES (0);"
    "CREATE TRIGGER file_added AFTER INSERT ON files"
    "  BEGIN UPDATE totals SET bytes = bytes + new.bytes; END;"
    "CREATE TRIGGER file_grown AFTER UPDATE OF bytes ON files"
    "  BEGIN UPDATE totals SET bytes = bytes + new.bytes - old.bytes; END;"
    "CREATE TRIGGER file_removed AFTER DELETE ON files"
    "  BEGIN UPDATE totals SET bytes = bytes - old.bytes; END;"

    /*
     * `metadata`, `model` and `errors` are JSON. A key that the router lists is kept as
     * `key_digest`, and any other as `credential`, which is a whole header line.
     */
    "CREATE TABLE jobs (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, owner TEXT,"
    "  credential TEXT, endpoint TEXT, completion_window TEXT, metadata TEXT,"
    "  output_life_s INTEGER, input_file TEXT, output_file TEXT, error_file TEXT, status TEXT,"
    "  model TEXT, errors TEXT, created_at INTEGER, expires_at INTEGER, in_progress_at INTEGER,"
    "  cancelling_at INTEGER, ended_at INTEGER, last_position INTEGER DEFAULT 0,"
    "  total INTEGER DEFAULT 0, completed INTEGER DEFAULT 0, failed INTEGER DEFAULT 0,"
    "  input_tokens INTEGER DEFAULT 0, cached_tokens INTEGER DEFAULT 0,"
    "  output_tokens INTEGER DEFAULT 0, reasoning_tokens INTEGER DEFAULT 0, key_digest TEXT);"
    "CREATE INDEX jobs_by_owner ON jobs (owner, id);"
    "CREATE INDEX jobs_by_end ON jobs (ended_at);"

    /* Lines run in the order of `position`. The offsets are into the job's input file. */
    "CREATE TABLE lines (job INTEGER, position INTEGER, id_offset INTEGER, id_length INTEGER,"
    "  body_offset INTEGER, body_length INTEGER, failures INTEGER DEFAULT 0,"
    "  due_at REAL DEFAULT 0, PRIMARY KEY (job, position)) WITHOUT ROWID;"

    "PRAGMA user_version = 1";

bool store_fail(struct store *store, const char *action)
{
    if (!store->has_failed) {
        store->is_disk_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
        problem_set(&store->problem, "cannot %s: %s", action, strerror(errno));
    }
    store->has_failed = true;
    return false;
}

bool store_settle(struct store *store)
{
    for (struct statement *statement = store->statements; statement->query; statement++)
        sqlite3_reset(statement->prepared);
    if (store->database && !sqlite3_get_autocommit(store->database))
        sqlite3_exec(store->database, "ROLLBACK", NULL, NULL, NULL);

    bool went_well = !store->has_failed;
    store->has_failed = false;
    return went_well;
}

bool store_has_room(struct store *store, size_t bytes)
{
    int64_t used =
        sql_number(store,
                   "SELECT bytes + (page_count - freelist_count) * page_size FROM totals,"
                   " pragma_page_count, pragma_freelist_count, pragma_page_size",
                   NO_VALUES);
    return (size_t)used + store->uploading_bytes + bytes <= store->bytes_max;
}

bool store_leaves_room(struct store *store, const char *owner, double multiple)
{
    if (!slice_starts_with(slice_of(owner), TENANT_OWNER))
        return true;
    int64_t own_bytes =
        sql_number(store, "SELECT sum(bytes) FROM files WHERE owner = ?", WITH(SQL_TEXT(owner)));
    return store_has_room(store, (size_t)((double)own_bytes / multiple));
}

void store_make_id(char id[STORE_ID_BYTES], const char *prefix)
{
    snprintf(id, STORE_ID_BYTES, "%s%014" PRIx64 "%016" PRIx64, prefix,
             (uint64_t)(clock_unix_s() * 1e6), random_seed());
}

int store_open_file(struct store *store, const char *id, int flags)
{
    if (store->has_failed)
        return -1;
    int file = openat(store->files, id, flags | O_CLOEXEC, 0600);
    if (file < 0)
        store_fail(store, "open a stored file");
    return file;
}

bool store_read(struct store *store, int file, int64_t offset, size_t length, struct buffer *out)
{
    errno = ENOMEM;
    if (out->capacity < length && !buffer_resize(out, length))
        return store_fail(store, "read a stored file");

    for (out->length = 0; !store->has_failed && out->length < length;) {
        errno = ENODATA;
        ssize_t count = pread(file, out->data + out->length, length - out->length,
                              offset + (int64_t)out->length);
        if (count <= 0)
            return store_fail(store, "read a stored file");
        out->length += (size_t)count;
    }
    return !store->has_failed;
}

bool store_write(struct store *store, int file, int64_t offset, struct slice bytes)
{
    while (!store->has_failed && bytes.length > 0) {
        ssize_t count = pwrite(file, bytes.data, bytes.length, offset);
        if (count < 0)
            return store_fail(store, "write a file");
        bytes = slice_after(bytes, (size_t)count);
        offset += count;
    }
    return !store->has_failed;
}

bool store_sync(struct store *store, int file)
{
    return !store->has_failed && (fsync(file) == 0 || store_fail(store, "write a file"));
}

void store_remove_file(struct store *store, const char *id)
{
    if (!store->has_failed && unlinkat(store->files, id, 0) != 0 && errno != ENOENT)
        store_fail(store, "remove a file");
    sql_run(store, "DELETE FROM files WHERE id = ?", WITH(SQL_TEXT(id)));
}

static bool find_default_path(char path[PATH_MAX])
{
    static const char *const places[][2] = {{"STATE_DIRECTORY", "batches"},
                                            {"XDG_STATE_HOME", "kvroute/batches"},
                                            {"HOME", ".local/state/kvroute/batches"}};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *base = getenv(places[i][0]);
        if (base && base[0] == '/')
            return snprintf(path, PATH_MAX, "%s/%s", base, places[i][1]) < PATH_MAX;
    }
    return false;
}

/* Makes the folders that lead to `path`, and then opens that for its owner alone. */
static int open_private(struct store *store, char *path, int flags)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            store_fail(store, "make the folder");
        *slash = '/';
    }

    int descriptor = open(path, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (descriptor < 0)
        store_fail(store, "write there");
    else if (fchmod(descriptor, flags & O_DIRECTORY ? 0700 : 0600) != 0)
        store_fail(store, "make its contents private");
    return descriptor;
}

static void open_database(struct store *store, char *path)
{
    int descriptor = open_private(store, path, O_RDWR | O_CREAT);
    if (descriptor >= 0)
        close(descriptor);
    if (!store->has_failed &&
        sqlite3_open_v2(path, &store->database, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK)
        store_fail(store, "open the database");

    sql_script(store, settings);
    int64_t version = sql_number(store, "PRAGMA user_version", NO_VALUES);
    if (version == 0) {
        sql_script(store, schema);
    } else if (version != STORE_FORMAT_VERSION) {
        store->has_failed = true;
        problem_set(&store->problem,
                    "it has format %" PRId64 " from a newer kvroute, and this one reads format %d",
                    version, STORE_FORMAT_VERSION);
    }
    sql_commit(store);
}

/* A crash can leave a file that never got its row. Files of other names are not ours to remove. */
static void remove_orphans(struct store *store, const char *path)
{
    DIR *folder = store->has_failed ? NULL : opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct slice name = slice_of(entry->d_name);
        if (slice_skip(&name, "file-") && name.length == ID_DIGITS &&
            slice_has_only(name, isxdigit, "") &&
            !sql_number(store, "SELECT 1 FROM files WHERE id = ?", WITH(SQL_TEXT(entry->d_name))))
            store_remove_file(store, entry->d_name);
    }
    closedir(folder);
}

bool store_open(struct store *store, const char *path, size_t bytes_max, struct problem *problem)
{
    *store = (struct store){.files = -1, .bytes_max = bytes_max};
    char default_path[PATH_MAX];
    if (!path || !path[0]) {
        if (!find_default_path(default_path))
            return problem_set(problem, "--enable-batch-api needs --file-storage-path, since "
                                        "neither XDG_STATE_HOME nor HOME is set");
        path = default_path;
    }

    /* A path that is cut short here is still too long to open. */
    char inner[PATH_MAX + 32];
    snprintf(inner, sizeof inner, "%s/batches.sqlite", path);
    open_database(store, inner);
    snprintf(inner, sizeof inner, "%s/files/", path);
    if (!store->has_failed)
        store->files = open_private(store, inner, O_RDONLY | O_DIRECTORY);
    remove_orphans(store, inner);

    if (!store_settle(store))
        return problem_set(problem, "--file-storage-path %s: %s", path, store->problem.message);
    log_info("batch jobs are stored in %s", path);
    return true;
}

void store_close(struct store *store)
{
    for (struct statement *statement = store->statements; statement->query; statement++)
        sqlite3_finalize(statement->prepared);
    sqlite3_close(store->database);
    if (store->files >= 0)
        close(store->files);
}
