/*
 * What a recording leaves to be worked out. A replica sees only some turns of a conversation, so
 * turns are linked here, where the traces of all replicas have come together.
 */
#include "sim/replay/trace.h"

#include "base/hash.h"

enum {
    OPEN_CONVERSATIONS_MAX = 256 /* Of one session id. Clients may well open with the same words. */
};

/* A client may see a reply end a moment before the router does, and replicas' clocks differ. */
static const double overlap_max_s = 0.05;

void trace_guess_outputs(struct trace *trace)
{
    struct trace_request *requests = (void *)trace->requests.data;
    size_t count = trace_count(trace);
    size_t lender = 0;
    for (size_t i = 0; i < count; i++) {
        if (!requests[i].got_no_output)
            continue;
        for (size_t tried = 0; requests[lender].got_no_output; lender = (lender + 1) % count) {
            if (++tried == count)
                return;
        }
        requests[i].output_tokens = requests[lender].output_tokens;
        lender = (lender + 1) % count;
    }
}

/* A block's hash names all before it too, so the first that differs can be found by bisection. */
static uint32_t shared_blocks(const struct trace *trace, const struct trace_request *one,
                              const struct trace_request *other)
{
    uint32_t least = 0;
    for (uint32_t most = MIN(one->block_count, other->block_count); least < most;) {
        uint32_t middle = (least + most) / 2;
        if (trace_hashes(trace, one)[middle] == trace_hashes(trace, other)[middle])
            least = middle + 1;
        else
            most = middle;
    }
    return least;
}

static double pause_between(const struct trace_request *earlier, const struct trace_request *later)
{
    return later->arrival_s - earlier->arrival_s - earlier->duration_s;
}

/* Of the turns that had ended, the one whose prompt the request repeats furthest; or else `count`.
 */
static size_t find_previous_turn(const struct trace *trace, const struct trace_request *request,
                                 const struct trace_request *const *last_turns, size_t count)
{
    size_t best = count;
    uint32_t best_blocks = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t blocks = shared_blocks(trace, last_turns[i], request);
        if (pause_between(last_turns[i], request) >= -overlap_max_s && blocks >= best_blocks) {
            best = i;
            best_blocks = blocks;
        }
    }

    /* Clients edit the end of a history. One that keeps less than half has begun another. */
    bool goes_on =
        best < count && 2 * best_blocks >= last_turns[best]->prompt_tokens / trace->block_tokens;
    return goes_on ? best : count;
}

void trace_link_turns(struct trace *trace)
{
    struct trace_request *requests = (void *)trace->requests.data;
    const struct trace_request *last_turns[OPEN_CONVERSATIONS_MAX];
    uint64_t session = 0;
    size_t begun = 0;

    for (struct trace_request *request = requests; request < requests + trace_count(trace);
         request++) {
        if (!request->has_duration)
            continue;
        begun = request->session == session ? begun : 0;
        session = request->session;

        size_t open = MIN(begun, OPEN_CONVERSATIONS_MAX);
        size_t previous = find_previous_turn(trace, request, last_turns, open);
        if (previous < open) {
            request->session = last_turns[previous]->session;
            request->think_s =
                MIN(MAX(pause_between(last_turns[previous], request), 0), TRACE_PAUSE_MAX_S);
            last_turns[previous] = request;
        } else {
            request->session = hash_chain(session, begun) | 1;
            last_turns[begun++ % OPEN_CONVERSATIONS_MAX] = request;
        }
    }
}
