#include "access/validators.h"

#include "base/budget.h"
#include "base/clock.h"
#include "http/fetch.h"
#include "net/tls_context.h"

#include <stdlib.h>

enum {
    SERVERS_MAX = 16,
    MEMORY_SLOTS = 16384,
    VALIDATIONS_MAX = 1024,
    KEY_BYTES_MAX = 8192
};
static const double answer_timeout_s = 5;

struct validators {
    struct {
        struct url origin;
        char path[1024];
    } servers[SERVERS_MAX];
    size_t server_count;
    struct tls_context *tls;
    double lifetime_s;
    struct budget under_way;

    /* Refusals are kept apart, so that guessing keys cannot push good ones out. */
    pthread_mutex_t lock;
    struct remembered {
        struct key_digest digest;
        double expires_s;
    } accepted[MEMORY_SLOTS], refused[MEMORY_SLOTS];
};

struct validation {
    struct validators *validators;
    struct http_pool *pool;
    validation_done *done;
    void *owner;
    struct http_fetch *fetch;
    size_t asked;
    bool any_silent;
    char key[];
};

/* The path is kept exactly, where an engine's URL would lose a final /v1 or slash. */
static bool add_server(struct validators *validators, struct slice text, struct problem *problem)
{
    if (validators->server_count == SERVERS_MAX)
        return problem_set(problem, "there are more than %d", SERVERS_MAX);

    const char *scheme_end = slice_find(text, SLICE("://"));
    struct slice path = scheme_end ? slice_between(scheme_end + 3, slice_end(text)) : NO_SLICE;
    struct slice authority = slice_cut(&path, '/');
    struct slice origin = scheme_end ? slice_between(text.data, slice_end(authority)) : text;

    size_t position = validators->server_count++;
    size_t size = sizeof validators->servers[position].path;
    if (path.length + 2 > size || slice_find(path, SLICE(" ")))
        return problem_set(problem, "a path is too long, or holds a space");
    snprintf(validators->servers[position].path, size, "/%.*s", SLICE_PRINT(path));

    struct url *url = &validators->servers[position].origin;
    return url_parse(origin, url, problem) && tls_trust_as_outsider(url, &validators->tls, problem);
}

bool validators_create(const struct options *options, struct validators **result,
                       struct problem *problem)
{
    if (options->validation_urls.count == 0)
        return true;
    struct validators *validators = *result = calloc(1, sizeof *validators);
    if (!validators)
        return problem_set(problem, "out of memory");
    pthread_mutex_init(&validators->lock, NULL);
    validators->lifetime_s = options->validation_lifetime_s;
    validators->under_way.limit = VALIDATIONS_MAX;

    /* The environment variable separates them with commas. */
    for (size_t i = 0; i < options->validation_urls.count; i++) {
        for (struct slice rest = slice_of(options->validation_urls.items[i]); rest.length > 0;) {
            if (!add_server(validators, slice_trim(slice_cut(&rest, ',')), problem))
                return problem_set(problem, "--api-key-validation-urls: %s", problem->message);
        }
    }
    return true;
}

void validators_destroy(struct validators *validators)
{
    if (validators)
        tls_context_destroy(validators->tls);
    free(validators);
}

static struct remembered *slot_for(struct remembered *slots, const struct key_digest *digest)
{
    return &slots[(digest->bytes[0] << 8 | digest->bytes[1]) % MEMORY_SLOTS];
}

static bool is_remembered(struct remembered *slots, const struct key_digest *digest)
{
    const struct remembered *slot = slot_for(slots, digest);
    return slot->expires_s > clock_now_s() && key_digests_equal(&slot->digest, digest);
}

enum key_verdict validators_recall(struct validators *validators, struct slice key)
{
    struct key_digest digest;
    if (key.length == 0 || key.length > KEY_BYTES_MAX)
        return KEY_REFUSED;
    if (!key_digest_make(key, &digest))
        return KEY_UNKNOWN;

    enum key_verdict verdict = KEY_UNKNOWN;
    pthread_mutex_lock(&validators->lock);
    if (is_remembered(validators->accepted, &digest))
        verdict = KEY_ACCEPTED;
    else if (is_remembered(validators->refused, &digest))
        verdict = KEY_REFUSED;
    pthread_mutex_unlock(&validators->lock);
    return verdict;
}

static void remember(struct validators *validators, const char *key, enum key_verdict verdict)
{
    struct key_digest digest;
    if (verdict == KEY_UNKNOWN || !key_digest_make(slice_of(key), &digest))
        return;

    bool accepted = verdict == KEY_ACCEPTED;
    double lifetime_s = accepted ? validators->lifetime_s : validators->lifetime_s / 10;
    pthread_mutex_lock(&validators->lock);
    *slot_for(accepted ? validators->accepted : validators->refused, &digest) =
        (struct remembered){digest, clock_now_s() + lifetime_s};
    pthread_mutex_unlock(&validators->lock);
}

void validation_cancel(struct validation *validation)
{
    http_fetch_cancel(validation->fetch);
    budget_return(&validation->validators->under_way, 1);
    free(validation);
}

static void on_answer(void *owner, const struct http_fetched *result);

static bool ask_next(struct validation *validation)
{
    size_t position = validation->asked++;
    struct http_fetch_plan plan = {
        .url = &validation->validators->servers[position].origin,
        .path = validation->validators->servers[position].path,
        .bearer = validation->key,
        .reply_bytes_max = MIB,
        .timeout_s = answer_timeout_s,
    };
    validation->fetch = http_fetch_start(validation->pool, &plan, on_answer, validation);
    validation->any_silent |= !validation->fetch;
    return validation->fetch != NULL;
}

static void on_answer(void *owner, const struct http_fetched *result)
{
    struct validation *validation = owner;
    validation->fetch = NULL;
    validation->any_silent |= result->status == 0 || result->status == 429 || result->status >= 500;

    enum key_verdict verdict = KEY_ACCEPTED;
    if (result->status != 200) {
        if (validation->asked < validation->validators->server_count && ask_next(validation))
            return;
        verdict = validation->any_silent ? KEY_UNKNOWN : KEY_REFUSED;
    }
    remember(validation->validators, validation->key, verdict);
    validation->done(validation->owner, verdict);
    validation_cancel(validation);
}

struct validation *validation_start(struct validators *validators, struct http_pool *pool,
                                    struct slice key, validation_done *done, void *owner)
{
    struct validation *validation = calloc(1, sizeof *validation + key.length + 1);
    if (!validation || !budget_take(&validators->under_way, 1)) {
        free(validation);
        return NULL;
    }
    *validation = (struct validation){validators, pool, done, owner};
    memcpy(validation->key, key.data, key.length);
    if (ask_next(validation))
        return validation;
    validation_cancel(validation);
    return NULL;
}
