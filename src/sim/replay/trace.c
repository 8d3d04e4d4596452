#include "sim/replay/trace.h"

#include "base/hash.h"

#include <math.h>
#include <stdlib.h>

struct trace_request trace_add(struct trace *trace, struct trace_request request)
{
    /* A recorded request may have had no prompt, or have ended before its first token. */
    request.prompt_tokens = MAX(request.prompt_tokens, 1);
    request.output_tokens = MAX(request.output_tokens, 1);
    request.first_block = trace->hashes.length / sizeof(uint64_t);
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

/* Ties keep the order in which the requests were added. */
static int compare_additions(const struct trace_request *first, const struct trace_request *second)
{
    return (first->first_block > second->first_block) - (first->first_block < second->first_block);
}

static int compare_arrivals(const void *left, const void *right)
{
    const struct trace_request *first = left;
    const struct trace_request *second = right;
    if (first->arrival_s != second->arrival_s)
        return first->arrival_s < second->arrival_s ? -1 : 1;
    return compare_additions(first, second);
}

static int compare_sessions(const void *left, const void *right)
{
    const struct trace_request *first = left;
    const struct trace_request *second = right;
    if (first->session_start != second->session_start)
        return first->session_start < second->session_start ? -1 : 1;
    if (first->session != second->session)
        return first->session < second->session ? -1 : 1;
    return compare_arrivals(first, second);
}

bool trace_finish(struct trace *trace, size_t count_max, struct problem *problem)
{
    if (trace->requests.failed || trace->hashes.failed)
        return problem_set(problem, "out of memory");

    struct trace_request *requests = (void *)trace->requests.data;
    trace_guess_outputs(trace);
    qsort(requests, trace_count(trace), sizeof *requests, compare_arrivals);
    trace->requests.length = MIN(trace_count(trace), count_max) * sizeof *requests;
    for (size_t i = trace_count(trace); i-- > 0;)
        requests[i].arrival_s -= requests[0].arrival_s;
    return true;
}

/* The trace's clock runs at `mean - (1 - mean) * cos(angle)`, over one whole turn of the angle. */
void trace_swing(struct trace *trace, double swing)
{
    struct trace_request *requests = (void *)trace->requests.data;
    double mean = (1 + 1 / swing) / 2;
    double radian_s = requests[trace_count(trace) - 1].arrival_s / mean / (2 * M_PI);
    for (size_t i = 0; radian_s > 0 && i < trace_count(trace); i++) {
        double angle = M_PI;
        for (int halvings = 1; halvings <= 36; halvings++) {
            double step = ldexp(M_PI, -halvings);
            double reached_s = (mean * angle - (1 - mean) * sin(angle)) * radian_s;
            angle += reached_s < requests[i].arrival_s ? step : -step;
        }
        requests[i].arrival_s = angle * radian_s;
    }
}

bool trace_finish_closed(struct trace *trace, size_t count_max, struct problem *problem)
{
    if (trace->requests.failed || trace->hashes.failed)
        return problem_set(problem, "out of memory");

    struct trace_request *requests = (void *)trace->requests.data;
    size_t count = 0;

    /* A closed loop makes its own refusals, and sends those turns again. */
    for (size_t i = 0; i < trace_count(trace) && count < count_max; i++) {
        if (!requests[i].got_no_output)
            requests[count++] = requests[i];
    }
    trace->requests.length = count * sizeof *requests;
    if (count == 0)
        return problem_set(problem, "--sessions needs requests that were answered");
    for (size_t i = 0; i < count; i++) {
        if (requests[i].session == 0)
            return problem_set(problem,
                               "--sessions needs a 'session_id' in every line of the trace, and "
                               "request %zu has none",
                               i + 1);
    }

    qsort(requests, count, sizeof *requests, compare_sessions);
    trace_link_turns(trace);

    /* The first sort gathers each conversation, and the second restores their order. */
    qsort(requests, count, sizeof *requests, compare_sessions);
    for (size_t i = 0; i < count; i++) {
        bool goes_on = i > 0 && requests[i].session == requests[i - 1].session;
        requests[i].session_start =
            goes_on ? requests[i - 1].session_start : requests[i].first_block;
    }
    qsort(requests, count, sizeof *requests, compare_sessions);
    return true;
}

void trace_free(struct trace *trace)
{
    buffer_free(&trace->models);
    buffer_free(&trace->requests);
    buffer_free(&trace->hashes);
}
