/*
 * Every workload is sessions that begin at random. A session opens with a shared prefix, and each
 * of its turns repeats the turn before, with its reply, and adds some new tokens.
 */
#include "sim/replay/workloads.h"

#include "base/invariant.h"
#include "base/random.h"

#include <math.h>

/* Lengths are medians. */
struct workload {
    const char *name;
    double requests_per_s; /* For each engine. */
    double prefixes;       /* For each engine; there is always one. */
    uint32_t prefix_tokens;
    double turns;
    double pause_s;
    double new_tokens;
    double output_tokens;
    bool has_slow_engines;
};

/* clang-format off */
static const struct workload workloads[] = {
    /* name            rate  prefixes  prefix  turns  pause   new  output */
    {"shared_prompts",  2,      40,     6000,    1,     0,    500,  150},
    {"agent_loops",     2,       0.5,   4000,   12,     4,   1200,  100},
    {"hot_prefix",      2,       0,    16000,    1,     0,    300,  150},
    {"no_reuse",        1,       0,        0,    1,     0,   4000,  200},
    {"mixed_speed",     1,       4,     2000,    4,    20,   2000,  200, true},
    {"coding_agents",   0.5,     0,    12000,   30,     2,    900,  200},
    {"quiet_chats",     0.02,    0,     2000,    8,    60,   3000,  200},
};
/* clang-format on */

const struct workload *workload_find(const char *name)
{
    const struct workload *workload = workloads;
    while (strcmp(workload->name, name) != 0) {
        workload++;
        INVARIANT(workload < workloads + COUNT_OF(workloads));
    }
    return workload;
}

double workload_engine_speed(const struct workload *workload, size_t engine)
{
    return workload->has_slow_engines && engine % 2 ? 0.5 : 1;
}

static double exponential(struct random *random, double mean)
{
    return -mean * log1p(-random_fraction(random));
}

/* Log-normal: one length in ten is over 2.8 times the median. */
static uint32_t draw_length(struct random *random, double median)
{
    double radius = sqrt(exponential(random, 2));
    double normal = radius * cos(2 * M_PI * random_fraction(random));
    return (uint32_t)(median * exp(0.8 * MIN(normal, 3))) + 1;
}

static void add_session(const struct workload *workload, struct trace *trace, double start_s,
                        double prefixes, struct random *random)
{
    /* Popularity falls with rank, much as by Zipf's law. */
    uint64_t prefix = (uint64_t)pow(prefixes + 1, random_fraction(random));
    uint64_t session = random_next(random);
    uint32_t turns = 1 + (uint32_t)(random_fraction(random) * (2 * workload->turns - 1));
    uint32_t tokens = workload->prefix_tokens;

    double pause_s = 0;
    for (uint32_t turn = 0; turn < turns; turn++) {
        tokens += draw_length(random, workload->new_tokens);
        struct trace_request request = {start_s, tokens, .session = session | 1,
                                        .think_s = pause_s};
        request.output_tokens = draw_length(random, workload->output_tokens);
        request = trace_add(trace, request);
        for (uint32_t block = 1; block <= request.block_count; block++) {
            uint32_t end = block * trace->block_tokens;
            uint64_t id = end <= workload->prefix_tokens ? prefix : session;
            trace_add_block(trace, end <= tokens ? id : hash_chain(session, turn));
        }
        tokens += request.output_tokens;
        pause_s = workload->pause_s / 2 + exponential(random, workload->pause_s / 2);
        start_s += pause_s;
    }
}

void workload_generate(const struct workload *workload, struct trace *trace, size_t count,
                       size_t engines, uint64_t seed)
{
    struct random random = {seed};
    double prefixes = MAX(workload->prefixes * (double)engines, 1);
    double gap_s = workload->turns / (workload->requests_per_s * (double)engines);

    trace->common_blocks = workload->prefix_tokens / trace->block_tokens;

    /* Half as many again, because the last sessions' later turns come after the end. */
    for (double start_s = 0; trace_count(trace) < count + count / 2 && !trace->requests.failed;) {
        add_session(workload, trace, start_s, prefixes, &random);
        start_s += exponential(&random, gap_s);
    }
}
