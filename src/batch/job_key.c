#include "batch/job_key.h"

#include "base/clock.h"
#include "proxy/clients.h"

/* The least time between two questions to a validator, even one that is down. */
static const double verdict_life_s = 1;

static void on_verdict(void *owner, enum key_verdict verdict)
{
    *(struct job_key *)owner =
        (struct job_key){.verdict = verdict, .expires_s = clock_now_s() + verdict_life_s};
}

enum key_verdict job_key_check(struct job_key *key, const struct job_terms *terms,
                               struct proxy *proxy)
{
    const struct router *router = proxy->router;
    if (terms->has_listed_key)
        return client_key_is_in_force(router, &terms->key_digest) ? KEY_ACCEPTED : KEY_REFUSED;

    struct slice shown = key_shown_in(slice_of(terms->credential));
    if (!router->validators || shown.length == 0)
        return KEY_ACCEPTED;
    if (clock_now_s() < key->expires_s)
        return key->verdict;

    enum key_verdict verdict = validators_recall(router->validators, shown);
    if (verdict == KEY_UNKNOWN && !key->validation)
        key->validation =
            validation_start(router->validators, &proxy->pool, shown, on_verdict, key);
    return verdict;
}

void job_key_free(struct job_key *key)
{
    if (key->validation)
        validation_cancel(key->validation);
}
