/* How busy each candidate is taken to be: by our own leases, and by what we only estimate. */
#include "placement/survey.h"

#include "placement/judge.h"

/* An engine's metrics count other clients' requests without giving their size. */
static const double foreign_prompt_tokens = 1000;

/* An engine that fails at once looks idle, so each recent failure stands in as this much work. */
static const double failure_requests = 4;
static const double failure_backlog_tokens = 28000;

/* A target without a fresh sample is taken to be as busy as the rest: neither idle nor full. */
void survey_foreign_load(struct survey *survey, double now_s)
{
    uint64_t fresh = 0;
    uint64_t all_running = 0;
    uint64_t all_waiting = 0;
    for (size_t i = 0; i < survey->query.count; i++) {
        const struct foreign_load *foreign = &survey->targets[i]->foreign;
        if (foreign->expires_s > now_s) {
            fresh++;
            all_running += foreign->running;
            all_waiting += foreign->waiting;
        }
    }
    uint32_t mean_running = (uint32_t)(all_running / MAX(fresh, 1));
    uint32_t mean_waiting = (uint32_t)(all_waiting / MAX(fresh, 1));

    for (size_t i = 0; i < survey->query.count; i++) {
        const struct foreign_load *foreign = &survey->targets[i]->foreign;
        bool is_fresh = foreign->expires_s > now_s;
        uint32_t running = is_fresh ? foreign->running : mean_running;
        uint32_t waiting = is_fresh ? foreign->waiting : mean_waiting;

        struct candidate *candidate = &survey->candidates[i];
        candidate->in_flight = running + waiting;
        candidate->backlog_tokens = waiting * foreign_prompt_tokens;
        candidate->context_tokens = candidate->in_flight * foreign_prompt_tokens;
    }
}

/* A guess is no reason to give up a cache, so those who hold more than others are spared it. */
void survey_unseen_load(struct survey *survey)
{
    uint32_t least_cached = UINT32_MAX;
    for (size_t i = 0; i < survey->query.count; i++)
        least_cached = MIN(least_cached, survey->candidates[i].cached_tokens);
    for (size_t i = 0; i < survey->query.count; i++) {
        if (survey->candidates[i].cached_tokens == least_cached)
            survey->candidates[i].unseen_tokens = survey->targets[i]->unseen_tokens;
    }
}

static void add_failures(struct candidate *candidate, double failures)
{
    uint32_t requests = (uint32_t)(failures * failure_requests + 0.5);
    candidate->failure_requests = requests;
    candidate->failure_tokens = failures * failure_backlog_tokens;
    candidate->own_in_flight += requests;
    candidate->recent_requests += requests;
    candidate->backlog_tokens += candidate->failure_tokens;
}

void survey_own_load(struct survey *survey, const struct lease_table *lease_table,
                     const struct placement_request *request)
{
    double now_s = request->now_s;
    struct estimate usual = pace_usual(survey->targets, survey->query.count);
    for (size_t i = 0; i < survey->query.count; i++) {
        struct target *target = survey->targets[i];
        struct load *load = &target->load;
        struct candidate *candidate = &survey->candidates[i];
        candidate->token_s =
            pace_token_s(&load->pace, &usual, lease_table->grants, request->pool->count);
        load->token_s = candidate->token_s;
        load_drain(load, now_s);

        candidate->own_in_flight = load->in_flight + target->peers.in_flight;
        candidate->prefilling =
            load->backlogged + (target->peers.backlog_tokens > 0 ? target->peers.prefilling : 0);
        candidate->recent_requests = lease_table_recent_requests(lease_table, &load->rate, now_s);
        if (load->failures > 0 && !breaker_is_due(&target->engine->breaker, now_s))
            add_failures(candidate, judge_failure_charge(target, now_s));
        candidate->in_flight += candidate->own_in_flight;
        candidate->backlog_tokens += (double)(load->backlog_tokens + target->peers.backlog_tokens);
        candidate->context_tokens += (double)(load->context_tokens + target->peers.context_tokens);
        candidate->wait_s = candidate->backlog_tokens * candidate->token_s;
        candidate->last_used = load->last_used;

        const struct engine *engine = target->engine;
        const struct options *options = survey->query.options;
        double easing_s = engine->returned_s == engine->first_healthy_s ? options->slow_start_s
                                                                        : options->recovery_start_s;
        if (engine->returned_s > 0 && now_s - engine->returned_s < easing_s)
            candidate->newness = 1 - MAX(now_s - engine->returned_s, 0) / easing_s;
    }
}
