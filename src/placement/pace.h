/* How fast a target is, as learnt from the timing of its replies. All of it needs the lock. */
#pragma once

#include "fleet/engine.h"

/* The gaps between one reply's tokens. */
struct gaps {
    double free_count; /* While nothing was being prefilled. */
    double free_s;
    double stalled_s;
    double stalled_square_s2;
};

/* It has prefilled `tokens` more, in `busy_s`. `grants` is the count of all leases so far. */
void pace_learn_prefill(struct pace *pace, double tokens, double busy_s, uint64_t grants);
void pace_learn_decode(struct pace *pace, const struct gaps *gaps);

/* One prompt, of which `cached_tokens` needed no work, was prefilled by itself in `busy_s`. */
void pace_learn_length(struct traffic *traffic, double cached_tokens, double prompt_tokens,
                       double busy_s);

/* The share of its time that an engine has spent on prefill, over several times `scale_s`. */
double duty_of(const struct duty *duty, double scale_s, double now_s);
void duty_add(struct duty *duty, double work_s, double scale_s, double now_s);

/* The time to prefill a token, over all these targets. With no evidence it is a guess. */
struct estimate pace_usual(struct target *const *targets, size_t count);

/* The same for one of them, in a pool of `pool_size`. It may forget what is out of date. */
double pace_token_s(struct pace *pace, const struct estimate *usual, uint64_t grants,
                    size_t pool_size);
