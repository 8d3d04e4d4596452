#include "placement/activity.h"

static void add(struct mean *mean, struct mean part)
{
    mean->sum += part.sum;
    mean->weight += part.weight;
}

/* What came before fades with the time since, and is gone after a whole window. */
static void observe(struct mean *mean, struct mean part, double window_s, double now_s)
{
    double kept = 1 - MIN(MAX(now_s - mean->observed_s, 0) / window_s, 1);
    *mean = (struct mean){mean->sum * kept, mean->weight * kept, now_s};
    add(mean, part);
}

static double value_of(struct mean mean)
{
    return mean.weight > 0 ? mean.sum / mean.weight : -1;
}

void activity_record(const struct lease *lease, double now_s)
{
    struct load *load = &lease->target->load;
    double window_s = lease->lease_table->options->rate_window_s;
    observe(&load->latency_s, (struct mean){now_s - lease->granted_s, 1}, window_s, now_s);
    if (lease->first_token_s == 0)
        return;

    double decoding_s = now_s - lease->first_token_s;
    observe(&load->decoding_s, (struct mean){decoding_s, 1}, window_s, now_s);
    if (lease->output_tokens > 1)
        observe(&load->token_gap_s, (struct mean){decoding_s, lease->output_tokens - 1}, window_s,
                now_s);
}

struct activity activity_of(struct lease_table *lease_table, const struct engine *engine,
                            double now_s)
{
    struct activity activity = {0};
    struct mean latency_s = {0};
    struct mean decoding_s = {0};
    struct mean token_gap_s = {0};

    pthread_mutex_lock(&lease_table->lock);
    for (size_t i = 0; i < engine->target_count; i++) {
        struct load *load = &engine->targets[i]->load;
        activity.prefilling += load->prefilling;
        activity.decoding += load->in_flight - load->prefilling;
        activity.requests_per_s += lease_table_recent_requests(lease_table, &load->rate, now_s) /
                                   lease_table->options->rate_window_s;
        add(&latency_s, load->latency_s);
        add(&decoding_s, load->decoding_s);
        add(&token_gap_s, load->token_gap_s);
    }
    pthread_mutex_unlock(&lease_table->lock);

    activity.latency_s = value_of(latency_s);
    activity.decoding_s = value_of(decoding_s);
    activity.token_gap_s = value_of(token_gap_s);
    return activity;
}
