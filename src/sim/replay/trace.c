#include "sim/replay/trace.h"

#include "base/hash.h"
#include "base/json.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const double tokens_max = 1e9;
static const double timestamp_ms_max = 1e15;

struct trace_request trace_add(struct trace *trace, double arrival_s, uint32_t prompt_tokens,
                               uint32_t output_tokens)
{
    /* A recorded request may have had no prompt, or have ended before its first token. */
    struct trace_request request = {arrival_s, MAX(prompt_tokens, 1), MAX(output_tokens, 1),
                                    trace->hashes.length / sizeof(uint64_t)};
    request.block_count = howmany(request.prompt_tokens, trace->block_tokens);
    BUFFER_PUSH(&trace->requests, request);
    return request;
}

void trace_add_block(struct trace *trace, uint64_t id)
{
    if (trace->requests.failed)
        return;
    const struct trace_request *request = trace_at(trace, trace_count(trace) - 1);
    size_t added = trace->hashes.length / sizeof(uint64_t) - request->first_block;
    uint64_t hash = hash_chain(added > 0 ? trace_hashes(trace, request)[added - 1] : 0, id);
    BUFFER_PUSH(&trace->hashes, hash);
}

/* Requests of the same instant keep their order. */
static int compare_arrivals(const void *left, const void *right)
{
    const struct trace_request *first = left;
    const struct trace_request *second = right;
    if (first->arrival_s != second->arrival_s)
        return first->arrival_s < second->arrival_s ? -1 : 1;
    return (first->first_block > second->first_block) - (first->first_block < second->first_block);
}

bool trace_finish(struct trace *trace, size_t count_max, struct problem *problem)
{
    if (trace->requests.failed || trace->hashes.failed)
        return problem_set(problem, "out of memory");

    struct trace_request *requests = (void *)trace->requests.data;
    qsort(requests, trace_count(trace), sizeof *requests, compare_arrivals);
    trace->requests.length = MIN(trace_count(trace), count_max) * sizeof *requests;
    for (size_t i = trace_count(trace); i-- > 0;)
        requests[i].arrival_s -= requests[0].arrival_s;
    return true;
}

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

static bool read_blocks(struct trace *trace, struct json ids, const struct trace_request *request,
                        struct problem *problem)
{
    if (json_type(ids) != JSON_ARRAY)
        return problem_set(problem, "'hash_ids' must be a list");

    uint32_t count = 0;
    struct json id;
    for (struct json_cursor at = json_items(ids); json_next_item(&at, &id); count++) {
        /* Ids are only ever compared, so their digits serve, however many there are. */
        double unused;
        if (json_type(id) != JSON_NUMBER || !slice_to_double(json_text(id), &unused))
            return problem_set(problem, "'hash_ids' must hold only numbers");
        trace_add_block(trace, hash_bytes(json_text(id), 0));
    }

    if (count > request->block_count || count < request->prompt_tokens / trace->block_tokens)
        return problem_set(problem,
                           "it has %" PRIu32 " hash_ids, but %" PRIu32 " tokens make %" PRIu32
                           " block%s of %" PRIu32 " (--block-tokens)",
                           count, request->prompt_tokens, request->block_count,
                           request->block_count == 1 ? "" : "s", trace->block_tokens);
    if (count < request->block_count)
        trace_add_block(trace, request->first_block); /* A short block with no id is unique. */
    return true;
}

static bool parse_object(struct slice text, struct json *object, struct problem *problem)
{
    if (slice_starts_with(text, "\x1f\x8b"))
        return problem_set(problem, "it is compressed; give --trace <(zcat FILE)");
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
    if (trace_count(trace) == TRACE_REQUESTS_MAX)
        return problem_set(problem, "a trace holds at most %d requests", TRACE_REQUESTS_MAX);

    double timestamp_ms = 0;
    uint32_t prompt_tokens;
    uint32_t output_tokens;
    if (!read_number(line, "timestamp", timestamp_ms_max, &timestamp_ms, problem) ||
        !read_length(line, "input_length", &prompt_tokens, problem) ||
        !read_length(line, "output_length", &output_tokens, problem))
        return false;

    struct trace_request request =
        trace_add(trace, timestamp_ms / 1000, prompt_tokens, output_tokens);
    return read_blocks(trace, json_get(line, "hash_ids"), &request, problem);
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

bool trace_read(struct trace *trace, const char *path, struct problem *problem)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return problem_set(problem, "cannot read %s: %s", path, strerror(errno));
    bool good = read_lines(trace, file, path, problem);
    fclose(file);
    return good && (trace_count(trace) > 0 || problem_set(problem, "%s holds no requests", path));
}

void trace_free(struct trace *trace)
{
    buffer_free(&trace->requests);
    buffer_free(&trace->hashes);
}
