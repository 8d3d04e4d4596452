#include "placement/window.h"

#include "placement/patience.h"
#include "placement/survey.h"

#include <math.h>

static const double requests_min = 2;
static const double cautious_requests = 64;

/*
 * A short queue keeps an engine busy, and is hardly noticed. It lasts as long as the engine takes
 * for this many steps or this much prefill, and at most this share of the first-token objective.
 */
static const double short_queue_steps = 20;
static const double short_queue_tokens = 3000;
static const double short_queue_objective_share = 0.05;

/* A delay this brief may be the router's own, or the network's. */
static const double jitter_s = 0.01;

static const double silent_streams_min = 4;
static const double silent_share = 0.25;

/* A full batch makes each token about this much slower than an empty one. More is queueing. */
static const double batch_slowdown = 4;

/* One step carries at most about this much prefill, beside a token for each reply. */
static const uint64_t step_tokens_max = 8192;

/* A reply that is no more than this much slower than at best has hardly been delayed by load. */
static const double slight_slowdown = 1.5;

/* The window aims to use this share of the clients' patience, since lengths vary. */
static const double patience_share = 0.5;

/* A timeout is blamed on load only with this much more company than requests that end in time. */
static const double crowded_factor = 1.25;

double window_fullness(const struct target *target, bool is_shared)
{
    double requests = target->load.window.requests;
    if (requests == 0 && !is_shared)
        return 0;

    /* A planned request has left its line, so the next of that line must not count on its room. */
    uint32_t planned = held_work(&target->load, 0).count;
    return (target->load.in_flight + planned + target->peers.in_flight) /
           (requests > 0 ? requests : cautious_requests);
}

/* The least counts, since tiny prompts make prefill look slow, and tiny replies do so to steps. */
static double short_queue_s(const struct load *load, const struct options *options)
{
    double queue_s = short_queue_tokens * load->token_s;
    if (load->window.least_token_s > 0)
        queue_s = MIN(queue_s, short_queue_steps * load->window.least_token_s);
    if (options->ttft_objective_s > 0)
        queue_s = MIN(queue_s, short_queue_objective_share * options->ttft_objective_s);
    return MAX(queue_s, jitter_s);
}

static double recent_starts(const struct load *load, const struct options *options, double now_s)
{
    double since_s = MAX(now_s - load->window.started_s, 0);
    return load->window.starts / (1 + since_s / short_queue_s(load, options));
}

double window_silence(const struct load *load, const struct options *options, double now_s)
{
    double starts = recent_starts(load, options, now_s);
    double allowed = MAX(silent_share * load->in_flight, starts);
    return load->window.silent_streams / MAX(allowed, silent_streams_min);
}

/* The time that a request takes is assumed to grow in proportion to its company. */
static void widen(const struct lease *lease, double taken_s, double allowed_s)
{
    struct request_window *window = &lease->target->load.window;
    double requests = window->requests;
    if (requests == 0 && lease->is_shared)
        requests = cautious_requests;
    if (requests > 0 && lease->company * MIN(allowed_s, 2 * taken_s) > requests * taken_s)
        window->requests = requests + 1;
}

static void narrow(const struct lease *lease, double share)
{
    struct request_window *window = &lease->target->load.window;
    double requests = MAX(lease->company * share, requests_min);
    if (window->requests == 0 || requests < window->requests)
        window->requests = requests;
}

/*
 * The prefills that were ahead of the lease, its own, and the later ones that its steps could have
 * carried. If all later ones counted, too fast a guess of the speed would excuse any delay.
 */
static double prefill_s(const struct lease *lease)
{
    const struct load *load = &lease->target->load;
    uint64_t last = load->granted_tokens;
    if (!lease->streamed)
        last = MIN(last, lease->granted_tokens + step_tokens_max * lease->output_tokens);
    return (double)(last - lease->prefilled_before_tokens) * load->token_s;
}

void window_note_first_token(const struct lease *lease, double now_s)
{
    struct load *load = &lease->target->load;
    const struct options *options = lease->lease_table->options;
    load->window.starts = recent_starts(load, options, now_s) + 1;
    load->window.started_s = now_s;
    if (patience_s(&lease->model->traffic.patience, now_s) == 0)
        widen(lease, now_s - lease->granted_s, short_queue_s(load, options) + prefill_s(lease));
}

static void learn_from_patience(const struct lease *lease, double limit_s, double now_s)
{
    /* A stream that outlives the timeout shows that the timeout is for the first token. */
    double taken_s = now_s - lease->granted_s;
    if (taken_s > limit_s && lease->first_token_s > 0)
        taken_s = lease->first_token_s - lease->granted_s;
    widen(lease, taken_s, patience_share * limit_s);
}

/*
 * Without streams the speed of prefill is a guess, and too slow a guess would keep requests from an
 * engine that is half idle. A reply that was hardly delayed by all that prefill corrects it.
 */
static void correct_slow_guess(const struct lease *lease, double taken_s)
{
    struct load *load = &lease->target->load;
    double delay_s = taken_s - load->window.least_token_s * lease->output_tokens;
    double forecast_s = prefill_s(lease);
    if (!load->pace.has_timed_streams && forecast_s > taken_s / 2 && delay_s < forecast_s / 1.5)
        pace_learn_prefill(&load->pace, forecast_s / load->token_s / lease->company,
                           MAX(delay_s, forecast_s / 2) / lease->company,
                           lease->lease_table->grants);
}

static void learn_least_token_time(const struct lease *lease, double taken_s)
{
    struct request_window *window = &lease->target->load.window;
    double token_s = taken_s / MAX(lease->output_tokens, 1);
    if (window->least_token_s == 0 || token_s < window->least_token_s)
        window->least_token_s = token_s;
    else if (lease->company <= requests_min)
        window->least_token_s += (token_s - window->least_token_s) / 4;
}

static void learn_from_whole_reply(const struct lease *lease, double now_s)
{
    const struct load *load = &lease->target->load;
    const struct options *options = lease->lease_table->options;
    double taken_s = now_s - lease->granted_s;
    if (lease->keeps_order && lease->output_tokens > 0)
        correct_slow_guess(lease, taken_s);

    double allowed_token_s =
        MAX(batch_slowdown * load->window.least_token_s, options->tpot_objective_s);
    double allowed_s =
        short_queue_s(load, options) + prefill_s(lease) + allowed_token_s * lease->output_tokens;
    if (taken_s <= allowed_s)
        widen(lease, taken_s, allowed_s);
    else if (lease->output_tokens > 0 && lease->keeps_order)
        narrow(lease, MAX(allowed_s / taken_s, 0.5));
}

static bool was_hardly_delayed(const struct lease *lease, double now_s)
{
    const struct load *load = &lease->target->load;
    if (lease->streamed)
        return lease->first_token_s - lease->granted_s <=
               short_queue_s(load, lease->lease_table->options);
    double best_s = load->window.least_token_s * MAX(lease->output_tokens, 1);
    return now_s - lease->granted_s <= slight_slowdown * best_s;
}

void window_note_success(const struct lease *lease, double now_s)
{
    struct request_window *window = &lease->target->load.window;
    if (!lease->streamed || lease->output_tokens > 0)
        learn_least_token_time(lease, now_s - lease->granted_s);

    /* Such a reply shows that the timeouts in its company came from asking too much, not from load.
     */
    double limit_s = patience_s(&lease->model->traffic.patience, now_s);
    bool was_in_time = limit_s == 0 || now_s - lease->granted_s < limit_s;
    bool clears_load = !was_in_time && was_hardly_delayed(lease, now_s);
    if (was_in_time || clears_load)
        window->good_company += (lease->company - window->good_company) / 32;
    if (clears_load && window->requests > 0)
        window->requests = MAX(window->requests, crowded_factor * lease->company + requests_min);

    if (limit_s > 0)
        learn_from_patience(lease, limit_s, now_s);
    else if (!lease->streamed)
        learn_from_whole_reply(lease, now_s);
}

void window_note_timeout(const struct lease *lease, double now_s)
{
    struct request_window *window = &lease->target->load.window;
    bool was_mostly_sent = now_s - lease->granted_s > lease->granted_s - lease->arrived_s;
    if (!was_mostly_sent)
        return;

    /* Requests can grow until hardly any ends in time, with no more company than before. */
    window->good_company -= window->good_company / 128;
    if (lease->company > crowded_factor * window->good_company + requests_min)
        narrow(lease, patience_share);
}
