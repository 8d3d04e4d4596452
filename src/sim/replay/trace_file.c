/* Reads traces from files. A line holds one request, or one whole conversation. */
#include "sim/replay/trace.h"

#include "base/hash.h"
#include "base/json.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const double tokens_max = 1e9;
static const double time_max = 1e15;

enum {
    NOTED_MODELS_MAX = 8
};

static bool read_number(struct json line, const char *name, double maximum, double *value,
                        struct problem *problem)
{
    struct json member = json_get(line, name);
    if (!json_is_set(member))
        return problem_set(problem, "it has no '%s'", name);
    if (json_type(member) == JSON_STRING)
        return problem_set(problem, "'%s' must be a number, without quotes", name);
    return (json_type(member) == JSON_NUMBER && slice_to_double(json_text(member), value) &&
            *value >= 0 && *value <= maximum) ||
           problem_set(problem, "'%s' must be a number from 0 to %.0f", name, maximum);
}

static bool read_length(struct json line, const char *name, uint32_t *tokens,
                        struct problem *problem)
{
    double value = 0;
    if (!read_number(line, name, tokens_max, &value, problem))
        return false;
    *tokens = (uint32_t)value;
    return value == floor(value) || problem_set(problem, "'%s' must be a whole number", name);
}

static bool read_optional_number(struct json line, const char *name, double *value,
                                 struct problem *problem)
{
    return !json_is_set(json_get(line, name)) || read_number(line, name, time_max, value, problem);
}

/*
 * Joins each `group` of ids into one block. With a `scope`, the blocks differ from those of every
 * other scope. Sets `count` to the number of ids.
 */
static bool read_ids(struct trace *trace, struct json ids, const struct trace_request *request,
                     uint32_t group, uint64_t scope, uint32_t *count, struct problem *problem)
{
    if (json_type(ids) != JSON_ARRAY)
        return problem_set(problem, "'hash_ids' must be a list");

    uint32_t blocks = 0;
    uint64_t hash = scope;
    struct json id;
    for (struct json_cursor at = json_items(ids); json_next_item(&at, &id);) {
        /* Ids are only ever compared, so their digits serve, however many there are. */
        double unused;
        if (json_type(id) != JSON_NUMBER || !slice_to_double(json_text(id), &unused))
            return problem_set(problem, "'hash_ids' must hold only numbers");
        hash = hash_bytes(json_text(id), hash);
        if (++*count % group == 0 && blocks < request->block_count) {
            trace_add_block(trace, hash);
            blocks++;
            hash = scope;
        }
    }

    /* A block with no id is unique. */
    for (; blocks < request->block_count; blocks++)
        trace_add_block(trace, request->first_block);
    return true;
}

static bool check_count(const struct trace *trace, struct problem *problem)
{
    return trace_count(trace) < TRACE_REQUESTS_MAX ||
           problem_set(problem, "a trace holds at most %d requests", TRACE_REQUESTS_MAX);
}

/* The ids 7 and "7" name the same session. */
static uint64_t session_of(struct json id)
{
    if (!json_is_set(id))
        return 0;
    return hash_bytes(json_type(id) == JSON_STRING ? json_raw_string(id) : json_text(id), 0) | 1;
}

static void note_model(struct trace *trace, struct slice model)
{
    size_t count = 0;
    for (struct slice rest = buffer_slice(&trace->models); rest.length > 0; count++) {
        if (slice_equal(buffer_next_slice(&rest), model))
            return;
    }
    if (model.length > 0 && count < NOTED_MODELS_MAX)
        buffer_push_slice(&trace->models, model);
}

static bool read_request(struct trace *trace, struct json line, struct problem *problem)
{
    struct json model = json_get(line, "model");
    note_model(trace, json_raw_string(model));
    if (trace->model && !json_string_is(model, trace->model))
        return true;

    /* No engines are needed for what uses only idle time, or for what a quota turns away. */
    if (json_is_true(json_get(line, "background")) ||
        json_string_is(json_get(line, "outcome"), "over_quota")) {
        trace->left_out++;
        return true;
    }

    struct trace_request request = {.session = session_of(json_get(line, "session_id"))};
    if (!check_count(trace, problem) ||
        !read_number(line, "timestamp", time_max, &request.arrival_s, problem) ||
        !read_optional_number(line, "think_ms", &request.think_s, problem) ||
        !read_optional_number(line, "duration_ms", &request.duration_s, problem) ||
        !read_length(line, "input_length", &request.prompt_tokens, problem) ||
        !read_length(line, "output_length", &request.output_tokens, problem))
        return false;
    request.arrival_s /= 1000;
    request.think_s /= 1000;
    request.duration_s /= 1000;
    request.has_duration =
        json_is_set(json_get(line, "duration_ms")) && !json_is_set(json_get(line, "think_ms"));
    request.got_no_output = request.output_tokens == 0 && json_is_set(json_get(line, "outcome"));
    request = trace_add(trace, request);

    uint32_t count = 0;
    if (!read_ids(trace, json_get(line, "hash_ids"), &request, 1, 0, &count, problem))
        return false;
    if (count > request.block_count || count < request.prompt_tokens / trace->block_tokens)
        return problem_set(problem,
                           "it has %" PRIu32 " hash_ids, but %" PRIu32 " tokens make %" PRIu32
                           " block%s of %" PRIu32 " (--block-tokens)",
                           count, request.prompt_tokens, request.block_count,
                           request.block_count == 1 ? "" : "s", trace->block_tokens);
    return true;
}

static bool read_turn(struct trace *trace, struct json turn, uint64_t session, uint32_t group,
                      uint64_t scope, struct problem *problem)
{
    struct trace_request request = {.session = session};
    if (!check_count(trace, problem) ||
        !read_number(turn, "t", time_max, &request.arrival_s, problem) ||
        !read_optional_number(turn, "think_time", &request.think_s, problem) ||
        !read_length(turn, "in", &request.prompt_tokens, problem) ||
        !read_length(turn, "out", &request.output_tokens, problem))
        return false;
    request.think_s = MIN(request.think_s, TRACE_PAUSE_MAX_S);
    request = trace_add(trace, request);

    uint32_t count = 0;
    return read_ids(trace, json_get(turn, "hash_ids"), &request, group, scope, &count, problem);
}

/* The format of kv-cache-tester, whose blocks are smaller and whose ids start anew in each file. */
static bool read_conversation(struct trace *trace, struct json file, struct problem *problem)
{
    uint32_t id_tokens = 0;
    if (!read_length(file, "block_size", &id_tokens, problem))
        return false;
    if (id_tokens == 0 || trace->block_tokens % id_tokens != 0)
        return problem_set(
            problem, "--block-tokens must be a multiple of its 'block_size', %" PRIu32, id_tokens);

    uint64_t session = hash_chain(trace_count(trace), 1) | 1;
    uint64_t scope = json_string_is(json_get(file, "hash_id_scope"), "global") ? 0 : session;
    struct json_cursor at = json_items(json_get(file, "requests"));
    struct json turn;
    for (size_t number = 1; json_next_item(&at, &turn); number++) {
        if (!json_string_is(json_get(turn, "type"), "subagent") &&
            !read_turn(trace, turn, session, trace->block_tokens / id_tokens, scope, problem))
            return problem_set(problem, "request %zu: %s", number, problem->message);
    }
    return true;
}

static bool parse_object(struct slice text, struct json *object, struct problem *problem)
{
    if (slice_starts_with(text, "\x1f\x8b"))
        return problem_set(problem, "it is compressed; give --trace <(zcat FILE)");
    if (slice_starts_with(text, "\xfd"
                                "7zXZ"))
        return problem_set(problem, "it is compressed; give --trace <(xzcat FILE)");
    if (text.data[0] == '[')
        return problem_set(problem, "it begins a list; jq -c '.[]' turns one into lines");
    if (text.data[0] != '{' && isgraph((unsigned char)text.data[0]))
        return problem_set(problem, "it begins with '%c'", text.data[0]);
    if (slice_is(text, "{"))
        return problem_set(problem, "it goes on over several lines; jq -c . joins them");
    return json_parse(text, object, problem) == JSON_OK;
}

static bool read_line(struct trace *trace, struct slice text, struct problem *problem)
{
    slice_skip(&text, "\xef\xbb\xbf");
    text = slice_trim(text);
    if (text.length == 0)
        return true;

    struct json line = {0};
    if (!parse_object(text, &line, problem))
        return problem_set(problem, "each line must be one JSON object: %s", problem->message);
    if (json_type(json_get(line, "requests")) == JSON_ARRAY)
        return read_conversation(trace, line, problem);
    return read_request(trace, line, problem);
}

static bool read_lines(struct trace *trace, FILE *file, const char *path, struct problem *problem)
{
    char *storage = NULL;
    size_t capacity = 0;
    bool good = true;
    ssize_t length;
    for (size_t number = 1; good && (length = getline(&storage, &capacity, file)) >= 0;) {
        /* A line ends at LF, at CR LF, or at a CR alone. */
        struct slice rest = {storage, (size_t)length};
        rest.length -= slice_ends_with(rest, "\n");
        rest.length -= slice_ends_with(rest, "\r");
        for (; good && rest.data; number++) {
            if (!read_line(trace, slice_cut(&rest, '\r'), problem))
                good = problem_set(problem, "%s, line %zu: %s", path, number, problem->message);
        }
    }
    if (good && !feof(file))
        good = problem_set(problem, "cannot read %s: %s", path, strerror(errno));
    free(storage);
    json_done();
    return good;
}

static bool read_file(struct trace *trace, const char *path, struct problem *problem)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return problem_set(problem, "cannot read %s: %s", path, strerror(errno));
    bool good = read_lines(trace, file, path, problem);
    fclose(file);
    return good;
}

/* A router that finds its trace's name taken adds a number to it. */
static int is_trace_name(const struct dirent *entry)
{
    static const char *const patterns[] = {"*.json", "*.jsonl", "*.jsonl.[1-9]",
                                           "*.jsonl.[1-9][0-9]"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (fnmatch(patterns[i], entry->d_name, FNM_PERIOD) == 0)
            return true;
    }
    return false;
}

bool trace_read(struct trace *trace, const char *path, struct problem *problem)
{
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_trace_name, versionsort);
    bool good = count >= 0 || read_file(trace, path, problem);
    for (int i = 0; i < count; i++) {
        char member[PATH_MAX];
        snprintf(member, sizeof member, "%s/%s", path, entries[i]->d_name);
        good = good && read_file(trace, member, problem);
        free(entries[i]);
    }
    free((void *)entries);
    if (!good || trace_count(trace) > 0)
        return good;
    if (trace->left_out > 0)
        return problem_set(problem, "%s holds only background and over-quota requests", path);
    if (count == 0)
        return problem_set(problem, "%s holds no requests: it has no .jsonl or .json file", path);
    return problem_set(problem, "%s holds no requests%s", path,
                       trace->model ? " for --trace-model" : "");
}
