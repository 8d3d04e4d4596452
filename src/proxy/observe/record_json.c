/* A record as /kvroute/decisions shows it. What is not known is null. */
#include "proxy/observe/record.h"

#include "base/clock.h"
#include "base/json.h"

#include <math.h>

static const char *take_name(const char **names)
{
    const char *name = *names;
    *names += strlen(name) + 1;
    return name;
}

static void write_weighed(const struct explanation *explanation, const char **names,
                          struct buffer *out)
{
    buffer_append_text(out, ",\"candidates\":[");
    for (size_t i = 0; i < explanation->weighed_count; i++) {
        const struct weighed_target *weighed = &explanation->weighed[i];
        buffer_append_text(out, i > 0 ? ",{\"url\":" : "{\"url\":");
        json_write_string(out, slice_of(take_name(names)));
        buffer_printf(out, ",\"chosen\":%s", i == 0 ? "true" : "false");
        json_add_number(out, "cached_tokens",
                        explanation->was_looked_up ? (double)weighed->cached_tokens : NAN);
        json_add_text(out, "source", slice_of(weighed->source));
        json_add_number(out, "in_flight", weighed->in_flight);
        json_add_number(out, "backlog_tokens", round(weighed->backlog_tokens));
        if (weighed->unseen_tokens > 0)
            json_add_number(out, "other_replica_tokens", weighed->unseen_tokens);
        if (weighed->failure_tokens > 0) {
            json_add_number(out, "failure_charge_requests", weighed->failure_requests);
            json_add_number(out, "failure_charge_tokens", weighed->failure_tokens);
        }
        json_add_number(out, "cost", weighed->cost_s);
        buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, ']');
}

static void write_left_out(const struct explanation *explanation, const char **names,
                           struct buffer *out)
{
    buffer_append_text(out, ",\"left_out\":[");
    for (size_t i = 0; i < explanation->left_out_count; i++) {
        buffer_append_text(out, i > 0 ? ",{\"url\":" : "{\"url\":");
        json_write_string(out, slice_of(take_name(names)));
        json_add_text(out, "why", slice_of(exclusion_name(explanation->left_out[i].exclusion)));
        buffer_append_byte(out, '}');
    }

    buffer_append_text(out, "],\"left_out_counts\":{");
    for (enum exclusion exclusion = 0; exclusion < EXCLUSION_COUNT; exclusion++) {
        if (explanation->excluded[exclusion] > 0)
            json_add_number(out, exclusion_name(exclusion), explanation->excluded[exclusion]);
    }
    buffer_append_byte(out, '}');
}

void awaited_write(enum awaited awaited, struct buffer *out)
{
    static const char *const queues[] = {NULL, "admission", "engine", "engine", "admission"};
    json_add_text(out, "waits_for",
                  slice_of(awaited_is_hold(awaited) ? hold_reason_name(awaited_hold_reason(awaited))
                                                    : queues[awaited]));
}

void model_choice_write(const char *route, enum model_choice choice, struct buffer *out)
{
    static const char *const names[] = {
        NULL, "weight", "stored_response", "requested_engine", "no_engine", "overload"};
    json_add_text(out, "model_route", slice_of(route));
    json_add_text(out, "model_chosen_by", slice_of(names[choice]));
}

void decision_write(const char *engine, struct decision decision, struct buffer *out)
{
    bool is_made = decision.kind != DECISION_UNKNOWN;
    json_add_text(out, "engine", slice_of(engine));
    json_add_text(out, "algorithm", slice_of(is_made ? algorithm_name(decision.algorithm) : NULL));
    json_add_text(out, "decision", slice_of(is_made ? decision_kind_name(decision.kind) : NULL));
    json_add_text(out, "reason", slice_of(is_made ? reason_name(decision.reason) : NULL));
    json_add_text(out, "policy_reason",
                  slice_of(decision.policy_reason ? reason_name(decision.policy_reason) : NULL));
}

static void write_decision(const struct attempt_record *attempt, struct buffer *out)
{
    if (attempt && attempt->explanation.weighed_count > 0)
        decision_write(attempt->names, attempt->explanation.decision, out);
    else
        decision_write(NULL, (struct decision){0}, out);
}

void attempt_record_write_placement(const struct attempt_record *attempt, struct buffer *out)
{
    const char *names = attempt->names;
    json_add_text(out, "role", slice_of(role_name(attempt->role)));
    write_decision(attempt, out);
    json_add_number(out, "candidate_count", attempt->explanation.candidate_count);
    write_weighed(&attempt->explanation, &names, out);
    write_left_out(&attempt->explanation, &names, out);
}

static double unless_zero(double value)
{
    return value != 0 ? value : NAN;
}

static void write_attempts(const struct record *record, struct buffer *out)
{
    buffer_append_text(out, ",\"attempts\":[");
    LIST_EACH (link, &record->attempts) {
        const struct attempt_record *attempt = CONTAINER_OF(link, struct attempt_record, link);
        buffer_append_text(out, link == record->attempts.next ? "{" : ",{");
        attempt_record_write_placement(attempt, out);
        json_add_number(out, "sent_s", attempt->was_sent ? attempt->sent_s : NAN);
        json_add_number(out, "ended_s", unless_zero(attempt->ended_s));
        json_add_number(out, "status", unless_zero(attempt->status));
        json_add_text(out, "failure", slice_of(attempt->failure));
        if (attempt->move_cause) {
            json_add_text(out, "move_cause", slice_of(attempt->move_cause));
            json_add_number(out, "continued_after_tokens", attempt->handed_tokens);
        }
        buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, ']');
}

void reuse_write(const struct reuse *reuse, const struct usage *usage, struct buffer *out)
{
    bool was_read = reuse->prompt_tokens > 0;
    json_add_number(out, "predicted_prompt_tokens", was_read ? (double)reuse->prompt_tokens : NAN);
    json_add_number(out, "predicted_cached_tokens", was_read ? (double)reuse->cached_tokens : NAN);
    buffer_append_text(out, ",\"prompt_tokens_by_cause\":");
    if (!usage || !(was_read || usage->cached_reported)) {
        buffer_append_text(out, "null");
        return;
    }
    struct uses uses = reuse_settle_by(reuse, usage);
    buffer_append_byte(out, '{');
    for (enum use use = 0; use < USE_COUNT; use++)
        json_add_number(out, use_name(use), uses.tokens[use]);
    buffer_append_byte(out, '}');
}

static void write_outcome(const struct record *record, struct buffer *out)
{
    const struct usage *usage = &record->usage;
    json_add_text(out, "outcome", slice_of(record->outcome ? record->outcome : "open"));
    json_add_number(out, "status", unless_zero(record->status));
    json_add_number(out, "first_token_s", unless_zero(record->first_token_s));
    json_add_number(out, "duration_s", unless_zero(record->ended_s));
    bool may_count = record->status / 100 == 2 || !record->outcome;
    reuse_write(&record->reuse, may_count ? usage : NULL, out);
    json_add_number(out, "reported_prompt_tokens",
                    usage->reported ? (double)usage->prompt_tokens : NAN);
    json_add_number(out, "reported_cached_tokens",
                    usage->cached_reported ? (double)usage->cached_tokens : NAN);
    json_add_number(out, "output_tokens", usage->reported ? (double)usage->output_tokens : NAN);
}

void record_write(const struct record *record, struct buffer *out)
{
    double age_s = clock_now_s() - record->arrived_s;
    struct waits waits = record_waits(record, age_s);

    buffer_append_byte(out, '{');
    json_add_text(out, "request_id", record->id);
    json_add_number(out, "time", clock_unix_s() - age_s);
    json_add_text(out, "route", slice_of(record->route));
    json_add_text(out, "model", record->model.length > 0 ? record->model : NO_SLICE);
    if (record->tenant.length > 0)
        json_add_text(out, "tenant", record->tenant);
    json_add_text(out, "provider", slice_of(record->provider));
    buffer_printf(out, ",\"streamed\":%s", record->streamed ? "true" : "false");
    model_choice_write(record->model_route, record->model_choice, out);
    if (record->provider)
        decision_write(NULL, record->provider_decision, out);
    else
        write_decision(record_main_attempt(record), out);
    awaited_write(record->awaited, out);
    json_add_number(out, "queued_s", waits.queued_s);
    json_add_number(out, "held_s", waits.held_s);
    json_add_text(out, "held_for", slice_of(hold_reason_name(record->held_for)));
    write_outcome(record, out);
    json_add_number(out, "attempt_count", record->attempt_count);
    json_add_number(out, "moves", record->moves);
    json_add_text(out, "not_moved", slice_of(record->unmoved_reason));
    write_attempts(record, out);
    buffer_append_byte(out, '}');
}
