/* The experiments. Each is bounded by the longest prompt, which is bounded in tokens and in time.
 */
#include "sim/calibration/calibration.h"

#include "base/random.h"

#include <math.h>

enum {
    SHORT_TOKENS = 32,
    LADDER_TOKENS_MIN = 128,
    SETTLING_TOKENS = 4,
    TIMED_TOKENS = 80,
    SPARE_TOKENS = 32,
    PASSES = CALIBRATION_REPLIES, /* Each leaves one long prompt cached for the last experiment. */
};

/* Prompts stop doubling once one has taken this long. */
static const double long_prefill_s = 3;

struct session {
    struct stopwatch *stopwatch;
    void (*progress)(const char *what, struct timing timing);
    struct timings *timings;
    struct random random; /* Fresh for each run, so that no run finds another's prompts cached. */
    uint32_t longest_tokens;
    uint64_t longest_seeds[PASSES];
};

static bool time_prefill(struct session *session, uint64_t seed, struct timing *timing)
{
    struct timed_reply reply = {0};
    timed_reply_start(&reply, session->stopwatch, seed, (uint32_t)timing->tokens, 1);
    bool is_timed = timed_reply_await(&reply, 1);
    if (is_timed) {
        /* Noise only ever adds time, so the best of the passes counts. */
        double time_s = timed_reply_times(&reply)->time_s - reply.sent_s;
        timing->time_s = MIN(timing->time_s, time_s);
        session->progress("prefill", (struct timing){timing->tokens, time_s});
    }
    timed_reply_free(&reply);
    return is_timed;
}

static bool time_prefills(struct session *session, uint32_t tokens_max)
{
    struct timings *timings = session->timings;
    size_t count = 1 + (size_t)log2((double)tokens_max / LADDER_TOKENS_MIN);
    for (size_t i = 0; i < count; i++)
        timings->prefills[i] = (struct timing){tokens_max >> (count - 1 - i), INFINITY};

    for (size_t pass = 0; pass < PASSES; pass++) {
        for (size_t i = 0; i < count; i++) {
            session->longest_seeds[pass] = random_next(&session->random);
            if (!time_prefill(session, session->longest_seeds[pass], &timings->prefills[i]))
                return false;
            if (pass == 0 && timings->prefills[i].time_s > long_prefill_s &&
                timings->prefills[i].tokens >= CALIBRATION_PROMPT_TOKENS_MIN)
                count = i + 1;
        }
    }
    timings->prefill_count = count;
    session->longest_tokens = (uint32_t)timings->prefills[count - 1].tokens;
    return true;
}

/* `early_tokens` are those that one reply may make while the others are still being prefilled. */
static bool time_decode(struct session *session, uint32_t prompt_tokens, uint32_t early_tokens,
                        struct timing *timing)
{
    struct timed_reply replies[CALIBRATION_REPLIES] = {0};
    for (size_t i = 0; i < COUNT_OF(replies); i++)
        timed_reply_start(&replies[i], session->stopwatch, session->longest_seeds[i], prompt_tokens,
                          early_tokens + SETTLING_TOKENS + TIMED_TOKENS + SPARE_TOKENS);
    for (size_t i = 0; i < COUNT_OF(replies); i++)
        timed_reply_await(&replies[i], SETTLING_TOKENS);

    /* The reply that is furthest on ends first, so all of them run for as long as that one does. */
    struct timed_reply *timed = replies;
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        if (timed_reply_tokens(&replies[i]) > timed_reply_tokens(timed))
            timed = &replies[i];
    }
    size_t first = timed_reply_count(timed) - 1;
    bool is_timed = timed_reply_await(timed, timed_reply_tokens(timed) + TIMED_TOKENS);
    if (is_timed) {
        *timing = (struct timing){
            CALIBRATION_REPLIES * (prompt_tokens + TIMED_TOKENS / 2.0),
            calibration_token_s(timed_reply_times(timed) + first, timed_reply_count(timed) - first),
        };
        session->progress("decode", *timing);
    }
    for (size_t i = 0; i < COUNT_OF(replies); i++)
        timed_reply_free(&replies[i]);
    return is_timed;
}

/* A reply gets one token in each step, so it counts the steps of a prefill that runs beside it. */
static bool count_step_tokens(struct session *session)
{
    struct timed_reply witness = {0};
    struct timed_reply prefill = {0};
    timed_reply_start(&witness, session->stopwatch, random_next(&session->random), SHORT_TOKENS,
                      session->longest_tokens);
    bool is_counted = timed_reply_await(&witness, SETTLING_TOKENS);
    size_t first = timed_reply_count(&witness) - 1;
    if (is_counted) {
        timed_reply_start(&prefill, session->stopwatch, random_next(&session->random),
                          session->longest_tokens, 1);
        is_counted = timed_reply_await(&prefill, 1) &&
                     timed_reply_await(&witness, timed_reply_tokens(&witness) + 1);
    }
    if (is_counted) {
        double steps = calibration_prefill_steps(timed_reply_times(&witness) + first,
                                                 timed_reply_count(&witness) - first,
                                                 session->timings->decodes[0].time_s);
        session->timings->step_tokens = session->longest_tokens / steps;
    }
    timed_reply_free(&prefill);
    timed_reply_free(&witness);
    return is_counted;
}

bool calibration_measure(struct stopwatch *stopwatch, uint32_t prompt_tokens_max,
                         void (*progress)(const char *what, struct timing timing),
                         struct timings *timings)
{
    struct session session = {stopwatch, progress, timings, {random_seed()}};

    /* An engine's first request may wait for kernels to compile, and must not end the doubling. */
    struct timing warm_up = {CALIBRATION_PROMPT_TOKENS_MIN};
    if (!time_prefill(&session, random_next(&session.random), &warm_up) ||
        !time_prefills(&session, prompt_tokens_max) ||
        !time_decode(&session, SHORT_TOKENS, SPARE_TOKENS, &timings->decodes[0]) ||
        !count_step_tokens(&session))
        return false;

    double steps = CALIBRATION_REPLIES * ceil(session.longest_tokens / timings->step_tokens);
    return time_decode(&session, session.longest_tokens, (uint32_t)steps + SPARE_TOKENS,
                       &timings->decodes[1]);
}
