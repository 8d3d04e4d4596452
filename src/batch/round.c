#include "batch/round.h"

#include "base/json.h"
#include "batch/sql.h"

/* A tenant's results may take more than its uploads may, or its last upload could never run. */
static const double results_multiple = 3;

void job_terms_free(struct job_terms *terms)
{
    free(terms->owner);
    free(terms->credential);
    *terms = (struct job_terms){0};
}

/* Up to four jobs of one owner and model run at once, and every owner's first before any second. */
static void list_jobs(struct round *round, struct store *store)
{
    sqlite3_stmt *rows = sql_rows(
        store,
        "SELECT number, endpoint, owner, credential, key_digest, completed > 0 FROM"
        " (SELECT *, row_number() OVER (PARTITION BY owner, model ORDER BY number) AS turn"
        "  FROM jobs WHERE ended_at IS NULL AND status = 'in_progress') WHERE turn <= 4"
        " ORDER BY row_number() OVER (PARTITION BY owner ORDER BY turn, number), number LIMIT ?",
        WITH(SQL_NUMBER(ACTIVE_JOBS_MAX)));
    while (sql_next(store, rows)) {
        struct job_terms *terms = &round->jobs[round->job_count++];
        *terms = (struct job_terms){
            .number = sqlite3_column_int64(rows, 0),
            .endpoint = endpoint_find(slice_of(sql_column(rows, 1))),
            .owner = strdup(sql_column(rows, 2)),
            .credential = strdup(sql_column(rows, 3)),
            .has_succeeded = sqlite3_column_int(rows, 5),
        };
        terms->has_listed_key = key_digest_read(slice_of(sql_column(rows, 4)), &terms->key_digest);
        if (!terms->owner || !terms->credential)
            store_fail(store, "list the jobs");
    }
}

static void write_progress(struct round *round, struct store *store)
{
    struct buffer *out = &round->progress;
    buffer_clear(out);
    buffer_append_byte(out, '{');
    json_add_text(out, "paused",
                  round_has_pause(round) ? slice_of(round->pause.message) : NO_SLICE);
    buffer_append_text(out, ",\"jobs\":");
    if (!sql_append(store, out,
                    "SELECT json_group_array(json_object('id', id, 'status', status, 'model',"
                    " json(model), 'total', total, 'completed', completed, 'failed', failed,"
                    " 'created_at', created_at, 'expires_at', expires_at))"
                    " FROM (SELECT * FROM jobs WHERE ended_at IS NULL ORDER BY number LIMIT 50)",
                    NO_VALUES))
        buffer_append_text(out, "[]");
    buffer_append_byte(out, '}');
}

/* Returns whether the work since the last call went well. */
static bool settle(struct round *round, struct store *store)
{
    if (store_settle(store))
        return true;
    if (!round->is_paused)
        round->pause = store->problem;
    round->is_paused = true;
    round->has_more_work = false;
    return false;
}

static void pause_large_tenants(struct round *round, struct store *store)
{
    for (size_t i = 0; i < round->job_count && !round->is_paused; i++) {
        struct job_terms *job = &round->jobs[i];
        if (store_leaves_room(store, job->owner, results_multiple))
            continue;
        round->has_paused_tenant = true;
        problem_set(&round->pause,
                    "only those of the tenant '%s', whose files take most of the storage; delete "
                    "some or raise --file-storage-size",
                    job->owner + strlen(TENANT_OWNER));
        for (size_t query = 0; query < round->query_count; query++) {
            if (round->queries[query].job == job->number)
                round->queries[query].count_max = 0;
        }
    }
}

void round_work(struct round *round, struct store *store)
{
    round->is_paused = round->has_paused_tenant = false;
    round->has_more_work = upkeep_remove_expired(store);
    settle(round, store);

    lines_save(store, &round->results);
    if (settle(round, store)) {
        lines_destroy(&round->results);
        round->has_more_work |= upkeep_step(&round->upkeep, store);
    }

    list_jobs(round, store);
    round->knows_jobs = !store->has_failed;
    bool has_room = round->job_count == 0 || store_has_room(store, 0);
    if (settle(round, store) && !has_room) {
        round->is_paused = true;
        problem_set(&round->pause,
                    "the storage is full; delete files or raise --file-storage-size");
    }

    pause_large_tenants(round, store);
    for (size_t i = 0; i < round->query_count; i++)
        round->has_more_lines[i] = !round->is_paused && round->queries[i].count_max > 0 &&
                                   lines_load(store, &round->queries[i], &round->lines);
    settle(round, store);

    if (round->is_paused) {
        upkeep_fail_damaged_jobs(store);
        store_settle(store);
    }
    write_progress(round, store);
    store_settle(store);
}
