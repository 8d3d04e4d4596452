/* Whether the key that created a job would still let a request in. Each line depends on that. */
#pragma once

#include "batch/round.h"
#include "proxy/proxy.h"

/* What a validator was last asked about the key. Starts as all zeros. */
struct job_key {
    struct validation *validation;
    enum key_verdict verdict;
    double expires_s;
};

/* KEY_UNKNOWN means that a validator has yet to answer, so the caller should come back later. */
enum key_verdict job_key_check(struct job_key *key, const struct job_terms *terms,
                               struct proxy *proxy);

void job_key_free(struct job_key *key);
