#include "proxy/observe/access_log.h"

#include "base/json.h"
#include "base/log.h"
#include "base/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LOGGED_PATH_BYTES_MAX = 256
};

struct access_log {
    const char *path; /* NULL for standard output. */
    int descriptor;
    bool is_json;
    struct spool *spool;
};

static void report_dropped(size_t count)
{
    log_warning("dropped %zu lines of the access log: it cannot be written, or not fast enough",
                count);
}

static int open_file(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0640);
}

bool access_log_open(const struct options *options, struct access_log **log,
                     struct problem *problem)
{
    if (!options->access_log_path)
        return true;
    struct access_log *made = *log = calloc(1, sizeof **log);
    if (!made)
        return problem_set(problem, "out of memory");

    const char *format = options->access_log_format;
    made->is_json = strcmp(format ? format : options->log_format, "json") == 0;
    made->path = strcmp(options->access_log_path, "-") == 0 ? NULL : options->access_log_path;
    made->descriptor = made->path ? open_file(made->path) : STDOUT_FILENO;
    if (made->descriptor < 0)
        return problem_set(problem, "--access-log: cannot write %s: %s", made->path,
                           strerror(errno));

    made->spool = spool_start(made->descriptor, report_dropped);
    return made->spool || problem_set(problem, "--access-log: cannot start a thread");
}

void access_log_close(struct access_log *log)
{
    if (!log)
        return;
    if (spool_stop(log->spool) && log->path && log->descriptor >= 0)
        close(log->descriptor);
    free(log);
}

void access_log_reopen(struct access_log *log)
{
    if (!log || !log->path)
        return;
    int descriptor = open_file(log->path);
    if (descriptor < 0) {
        log_warning("cannot open the access log %s again: %s", log->path, strerror(errno));
        return;
    }
    dup3(descriptor, log->descriptor, O_CLOEXEC);
    close(descriptor);
}

static void add_text(const struct access_log *log, struct buffer *line, const char *name,
                     struct slice text)
{
    if (log->is_json) {
        json_add_text(line, name, text);
    } else if (text.data) {
        buffer_printf(line, line->length > 0 ? " %s=" : "%s=", name);
        json_write_string(line, text);
    }
}

static void add_number(const struct access_log *log, struct buffer *line, const char *name,
                       bool is_known, double value)
{
    if (log->is_json)
        json_add_number(line, name, is_known ? value : NAN);
    else if (is_known)
        buffer_printf(line, " %s=%.15g", name, round(value * 1e6) / 1e6);
}

struct buffer access_log_begin(const struct access_log *log, const struct http_exchange *exchange,
                               const struct http_request *request)
{
    struct sockaddr_storage peer;
    char client[INET6_ADDRSTRLEN + 16];
    bool has_client = exchange && http_exchange_peer(exchange, &peer) &&
                      getnameinfo((struct sockaddr *)&peer, sizeof peer, client, sizeof client,
                                  NULL, 0, NI_NUMERICHOST) == 0;

    /* A query can hold a key. */
    struct slice target = request->target;
    struct slice path = slice_first(slice_cut(&target, '?'), LOGGED_PATH_BYTES_MAX);

    struct buffer line = {0};
    buffer_append_text(&line, log->is_json ? "{" : "");
    add_text(log, &line, "timestamp", slice_of(log_timestamp().text));
    add_text(log, &line, "client", slice_of(has_client ? client : NULL));
    add_text(log, &line, "method", request->method);
    add_text(log, &line, "path", path);
    return line;
}

static void send_line(struct access_log *log, struct buffer *line)
{
    buffer_append_text(line, log->is_json ? "}\n" : "\n");
    if (!line->failed)
        spool_add(log->spool, buffer_slice(line));
    buffer_free(line);
}

static void add_placement(const struct access_log *log, struct buffer *line,
                          const struct record *record)
{
    const struct attempt_record *attempt = record_main_attempt(record);
    const struct attempt_record *prefill = record_last_sent(record, ROLE_PREFILL);
    if (!attempt)
        return;

    struct decision decision = attempt->explanation.decision;
    add_text(log, line, "engine", slice_of(attempt->names));
    if (prefill)
        add_text(log, line, "prefill_engine", slice_of(prefill->names));
    add_text(log, line, "algorithm", slice_of(algorithm_name(decision.algorithm)));
    add_text(log, line, "decision", slice_of(decision_kind_name(decision.kind)));
    add_text(log, line, "reason", slice_of(reason_name(decision.reason)));
}

static void add_charge(const struct access_log *log, struct buffer *line,
                       const struct record *record)
{
    const struct charge *charge = &record->charge;
    add_text(log, line, "tenant", record->tenant);
    add_number(log, line, "charged_prompt_tokens", true, charge->prompt_tokens);
    add_number(log, line, "charged_output_tokens", true, charge->output_tokens);
    buffer_printf(line, log->is_json ? ",\"charge_is_estimate\":%s" : " charge_is_estimate=%s",
                  charge->is_estimate ? "true" : "false");
}

void access_log_end(struct access_log *log, struct buffer *line, const struct record *record)
{
    const struct usage *usage = &record->usage;
    add_number(log, line, "status", record->status != 0, record->status);
    add_text(log, line, "request_id", record->id);
    add_text(log, line, "outcome", slice_of(record->outcome));
    add_text(log, line, "model", record->model.length > 0 ? record->model : NO_SLICE);
    if (record->model_route)
        add_text(log, line, "model_route", slice_of(record->model_route));
    if (record->provider)
        add_text(log, line, "provider", slice_of(record->provider));
    add_placement(log, line, record);
    add_number(log, line, "attempt_count", record->attempt_count > 0, record->attempt_count);

    add_number(log, line, "queued_s", record->waits.queued_s > 0, record->waits.queued_s);
    add_number(log, line, "held_s", record->waits.held_s > 0, record->waits.held_s);
    add_number(log, line, "first_token_s", record->first_token_s > 0, record->first_token_s);
    add_number(log, line, "duration_s", true, record->ended_s);
    add_number(log, line, "predicted_cached_tokens", record->reuse.prompt_tokens > 0,
               record->reuse.cached_tokens);
    add_number(log, line, "reported_cached_tokens", usage->cached_reported, usage->cached_tokens);
    add_number(log, line, "reported_prompt_tokens", usage->reported, usage->prompt_tokens);
    add_number(log, line, "output_tokens", usage->reported, usage->output_tokens);
    if (record->tenant.length > 0)
        add_charge(log, line, record);
    send_line(log, line);
}

void access_log_end_briefly(struct access_log *log, struct buffer *line, const char *id, int status)
{
    add_number(log, line, "status", status != 0, status);
    add_text(log, line, "request_id", slice_of(id));
    send_line(log, line);
}
