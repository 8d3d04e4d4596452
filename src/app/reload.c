#include "app/reload.h"

#include "app/process.h"
#include "app/revocation.h"
#include "base/hash.h"
#include "base/log.h"
#include "config/document.h"
#include "metrics/gauge.h"

static const double look_interval_s = 0.5;

/* A change must stand for this long, so that a file that is being written is not taken in part. */
static const double steady_s = 0.1;

static struct gauge last_succeeded = {METRIC_LAST_RELOAD_SUCCESSFUL};

/* Contents are compared, since a swapped symbolic link can leave size and times as they were. */
static uint64_t hash_file(const char *path)
{
    struct buffer bytes = {0};
    struct problem unused;
    bool readable = path && document_read_file(path, &bytes, &unused);
    uint64_t hash = readable ? hash_bytes(buffer_slice(&bytes), 0) : 0;
    buffer_free(&bytes);
    return hash;
}

static uint64_t hash_key_files(const struct options *options)
{
    return hash_file(options->client_keys_path) + hash_file(options->tenants_path);
}

static uint64_t hash_files(const struct options *options)
{
    return hash_file(options_path(options)) + hash_key_files(options);
}

static void count(bool failed)
{
    metrics_count(METRIC_RELOADS, LABELS(failed ? "failure" : "success"));
    gauge_set(&last_succeeded, !failed);
}

static void report_changes(const struct options *options, const struct option_changes *changes)
{
    struct buffer keys = {0};
    option_changes_describe(changes, options, &keys);
    if (keys.length > 0)
        log_info("reloaded the settings, with changes to %.*s", SLICE_PRINT(buffer_slice(&keys)));
    else
        log_info("reloaded the settings");
    buffer_free(&keys);
}

static bool adopt(struct reloader *reloader, struct options *fresh, struct problem *problem)
{
    struct options *live = reloader->options;
    struct running running = service_running(reloader->service);
    struct option_changes changes;
    bool adopted = options_compare(live, fresh, &changes, problem) &&
                   reconfigure(&running, live, fresh, &changes, problem);
    if (adopted) {
        count(false);
        log_set_level(process_log_level(live));
        process_log_notices(live, fresh);
        report_changes(live, &changes);
    } else {
        options_locate(fresh, problem);
    }
    options_free_compared(fresh, &changes);
    return adopted;
}

static bool reload(struct reloader *reloader, struct problem *problem)
{
    struct options fresh = {0};
    if (options_read_arguments(&fresh, reloader->argument_count, reloader->arguments, problem) &&
        options_read_file(&fresh, problem) &&
        (options_complete(&fresh, problem) || options_locate(&fresh, problem)))
        return adopt(reloader, &fresh, problem);
    options_free(&fresh);
    return false;
}

void reloader_run(struct reloader *reloader)
{
    reloader->tried = hash_files(reloader->options);

    struct problem problem;
    if (reload(reloader, &problem))
        return;

    struct running running = service_running(reloader->service);
    if (!revocation_apply(&running, reloader->options, reloader->argument_count,
                          reloader->arguments))
        reloader->tried = 0; /* Unreadable files hash to this, so readable ones are tried again. */
    count(true);
    log_error("keeping the old settings: %s", problem.message);
}

static void look(void *owner)
{
    struct reloader *reloader = owner;
    uint64_t before = reloader->seen;
    reloader->seen = hash_files(reloader->options);

    bool is_new = reloader->seen != reloader->tried;
    if (is_new && reloader->seen == before)
        reloader_run(reloader);
    alarm_set(reloader->alarm, is_new ? steady_s : look_interval_s);
}

void reload_report_none_failed(void)
{
    gauge_set(&last_succeeded, 1);
}

bool reloader_start(struct reloader *reloader, struct loop *loop, struct problem *problem)
{
    const struct options *options = reloader->options;
    reload_report_none_failed();
    if (!options_path(options) && !options->client_keys_path && !options->tenants_path)
        return true;

    reloader->tried = reloader->seen = options->file_hash + hash_key_files(options);
    reloader->alarm = alarm_create(loop, look, reloader);
    if (!reloader->alarm)
        return problem_set(problem, "out of memory");
    alarm_set(reloader->alarm, look_interval_s);
    return true;
}

void reloader_stop(struct reloader *reloader)
{
    alarm_destroy(reloader->alarm);
    reloader->alarm = NULL;
}
