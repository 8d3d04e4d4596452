/* Setting up and taking down what requests share. */
#include "proxy/proxy.h"

#include "base/clock.h"

static bool read_access(struct router *router, const struct options *options,
                        struct problem *problem)
{
    for (size_t i = 0; i < options->client_keys.count; i++) {
        if (!key_set_add(&router->client_keys, slice_of(options->client_keys.items[i]), problem))
            return problem_set(problem, "--client-api-keys: %s", problem->message);
    }
    if (options->client_keys_path &&
        !key_set_add_file(&router->client_keys, options->client_keys_path, problem))
        return problem_set(problem, "--client-api-keys-file: %s", problem->message);
    if (options->tenants_path &&
        !tenant_listing_load(&router->unused_listing, options->tenants_path, problem))
        return problem_set(problem, "--tenants-file: %s", problem->message);

    return guard_init(&router->guard, options, problem);
}

bool router_read_settings(struct router *router, const struct options *options,
                          struct problem *problem)
{
    router->connector = connector_select(options);
    if (router->connector)
        router->needs |= NEEDS_OUTLINE;
    if (options->schedules_programs)
        router->needs |= NEEDS_SESSION_HINTS;
    if (options->may_skip_prefill)
        router->needs |= NEEDS_PROMPT | NEEDS_CACHE;
    if (options->recording_path || options->explain_misses)
        router->needs |= NEEDS_PROMPT;

    /* A tenant is charged for its uncached tokens under every policy, and its bodies are edited. */
    if (options->tenants_path || options->tenant_header)
        router->needs |= NEEDS_PROMPT | NEEDS_CACHE | NEEDS_OUTLINE;

    return read_access(router, options, problem) &&
           policy_selection_read(&router->policies, options, problem) &&
           policy_selection_check(&router->policies, options, problem);
}

void router_exchange_settings(struct router *router, struct router *draft)
{
    SWAP(router->connector, draft->connector);
    SWAP(router->needs, draft->needs);
    SWAP(router->client_keys, draft->client_keys);
    SWAP(router->guard, draft->guard);
    SWAP(router->policies, draft->policies);

    const struct options *options = router->options;
    tenants_exchange(router->tenants, &draft->unused_listing, options->tenant_header);
    router->retry_budget.share = options->retry_share;
    router->body_budget.limit = options->buffered_bytes_max;
    router->continuation_budget.limit = options->continuation_bytes_max;
    scheduler_follow_options(&router->scheduler);
}

void router_free_settings(struct router *router)
{
    key_set_free(&router->client_keys);
    guard_free(&router->guard);
    tenant_listing_free(&router->unused_listing);
}

bool router_init(struct router *router, const struct options *options, struct problem *problem)
{
    router->options = options;

    /* A steady run of large bodies must not hold a reload off for ever. */
    router->settings_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    if (!router_read_settings(router, options, problem) ||
        !validators_create(options, &router->validators, problem))
        return false;
    router->tenants = tenants_create();
    if (!router->tenants)
        return problem_set(problem, "out of memory");
    tenants_exchange(router->tenants, &router->unused_listing, options->tenant_header);
    if (options->lmcache_coordinator &&
        !url_parse(slice_of(options->lmcache_coordinator), &router->coordinator, problem))
        return false;

    if (options->providers_path) {
        router->providers = providers_load(options->providers_path, problem);
        if (!router->providers)
            return false;
    }

    /* The hash policies promise the same engine across restarts and replicas, for prompts too. */
    router->shared_secret = random_seed();
    router->hash_seed =
        router->policies.needs & NEEDS_HASH_KEY ? KEY_SEED_FIXED : router->shared_secret;

    if (!access_log_open(options, &router->access_log, problem))
        return false;
    journal_init(&router->journal);
    router->started_s = clock_now_s();
    router->started_unix_s = clock_unix_s();

    retry_budget_init(&router->retry_budget, options->retry_share);
    router->body_budget.limit = options->buffered_bytes_max;
    router->continuation_budget.limit = options->continuation_bytes_max;
    router->fleet = fleet_create((uint32_t)options->engine_cache_tokens);
    router->placement = placement_create(options);
    if (router->placement)
        scheduler_init(&router->scheduler, router->placement);
    router->scheduler.bodies = &router->body_budget;
    router->token_memory = token_memory_create(options->token_memory_bytes);
    router->object_holders = object_holders_create();
    return (router->fleet && router->placement && router->token_memory && router->object_holders) ||
           problem_set(problem, "out of memory; is --index-memory too large?");
}

void router_free(struct router *router)
{
    router_free_settings(router);
    validators_destroy(router->validators);
    recorder_destroy(router->recorder);
    providers_destroy(router->providers);
    object_holders_destroy(router->object_holders);
    access_log_close(router->access_log);
    token_memory_destroy(router->token_memory);
    placement_destroy(router->placement);
    fleet_destroy(router->fleet);
    tenants_destroy(router->tenants);
}

static void on_fleet_change(struct task *task)
{
    struct proxy *proxy = CONTAINER_OF(task, struct proxy, fleet_change);
    proxy->has_fleet_change = false;
    scheduler_note_fleet_change(&proxy->router->scheduler);
    proxy_move_stalled_requests(proxy);
    proxy_vacate_engines(proxy);
}

static void post_fleet_change(struct fleet_listener *listener)
{
    struct proxy *proxy = CONTAINER_OF(listener, struct proxy, listener);
    if (!atomic_exchange(&proxy->has_fleet_change, true))
        loop_post(proxy->loop, &proxy->fleet_change);
}

void proxy_init(struct proxy *proxy, struct router *router, struct loop *loop)
{
    *proxy = (struct proxy){
        .router = router,
        .loop = loop,
        .placer = {.placement = router->placement, .random = {random_seed()}},
        .tokenizer = {&proxy->pool, router->token_memory, router->options},
        .random = {random_seed()},
        .listener.changed = post_fleet_change,
        .fleet_change.run = on_fleet_change,
    };
    list_init(&proxy->requests);
    list_init(&proxy->silent);
    fleet_listen(router->fleet, &proxy->listener);
    journal_shard_open(&proxy->shard, &router->journal);
    list_init(&proxy->tokenizer.jobs);
    http_pool_init(&proxy->pool, loop, router->options->pool_idle_timeout_s);
}

void proxy_stop(struct proxy *proxy)
{
    fleet_stop_listening(proxy->router->fleet, &proxy->listener);
    alarm_destroy(proxy->heartbeat);
    alarm_destroy(proxy->vacating);
    tokenizer_stop(&proxy->tokenizer);
    http_pool_empty(&proxy->pool);
}

void proxy_free(struct proxy *proxy)
{
    journal_shard_close(&proxy->shard);
    buffer_free(&proxy->headers);
    placer_free(&proxy->placer);
}
