/* Setting up and taking down what requests share. */
#include "proxy/proxy.h"

static bool read_access(struct router *router, struct problem *problem)
{
    const struct options *options = router->options;
    if (options->given[OPTION_client_keys] && options->client_keys.count == 0)
        return problem_set(problem, "--client-api-keys is empty");
    for (size_t i = 0; i < options->client_keys.count; i++) {
        if (!key_set_add(&router->client_keys, slice_of(options->client_keys.items[i]), problem))
            return problem_set(problem, "--client-api-keys: %s", problem->message);
    }
    if (options->client_keys_path &&
        !key_set_add_file(&router->client_keys, options->client_keys_path, problem))
        return problem_set(problem, "--client-api-keys-file: %s", problem->message);

    return validators_create(options, &router->validators, problem) &&
           guard_init(&router->guard, options, problem);
}

bool router_init(struct router *router, const struct options *options, struct problem *problem)
{
    router->options = options;
    if (!read_access(router, problem) ||
        !policy_selection_read(&router->policies, options, problem) ||
        !policy_selection_check(&router->policies, options, problem))
        return false;
    if (options->lmcache_coordinator &&
        !url_parse(slice_of(options->lmcache_coordinator), &router->coordinator, problem))
        return false;

    /* The hash policies promise the same engine across restarts and replicas, for prompts too. */
    router->hash_seed = router->policies.needs & NEEDS_HASH_KEY ? 1 : random_seed();

    router->connector = connector_select(options);
    if (router->connector)
        router->needs |= NEEDS_OUTLINE;
    if (options->given[OPTION_direct_tokens_max])
        router->needs |= NEEDS_PROMPT | NEEDS_CACHE;

    limiter_init(&router->limiter, options);
    queue_init(&router->queue, (size_t)options->queue_size);
    retry_budget_init(&router->retry_budget, options->retry_share);
    router->body_budget.limit = options->buffered_bytes_max;
    router->fleet = fleet_create((uint32_t)options->engine_cache_tokens);
    router->placement = placement_create(options);
    router->token_memory = token_memory_create(options->token_memory_bytes);
    return (router->fleet && router->placement && router->token_memory) ||
           problem_set(problem, "out of memory; is --index-memory too large?");
}

void router_free(struct router *router)
{
    key_set_free(&router->client_keys);
    validators_destroy(router->validators);
    guard_free(&router->guard);
    token_memory_destroy(router->token_memory);
    placement_destroy(router->placement);
    fleet_destroy(router->fleet);
}

void proxy_init(struct proxy *proxy, struct router *router, struct loop *loop)
{
    *proxy = (struct proxy){
        .router = router,
        .loop = loop,
        .placer = {.placement = router->placement, .random = {random_seed()}},
        .tokenizer = {&proxy->pool, router->token_memory, router->options},
        .random = {random_seed()},
    };
    list_init(&proxy->tokenizer.errands);
    http_pool_init(&proxy->pool, loop, router->options->pool_idle_timeout_s);
}

void proxy_stop(struct proxy *proxy)
{
    tokenizer_stop(&proxy->tokenizer);
    http_pool_empty(&proxy->pool);
    placer_free(&proxy->placer);
}
