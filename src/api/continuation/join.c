#include "api/continuation/join.h"

/* A reply that begins with this much of its own beginning has started over. */
enum {
    OPENING_BYTES_MIN = 12,
    OPENING_BYTES_MAX = 24,
};

bool join_init(struct join *join, const struct transcript *transcript)
{
    struct chunk chunk;
    chunk_read(&chunk, transcript->api, buffer_slice(&transcript->opening));
    const char *time_name = transcript->api == STREAM_RESPONSES ? "created_at" : "created";
    buffer_append(&join->id, json_text(json_get(chunk.reply, "id")));
    buffer_append(&join->created, json_text(json_get(chunk.reply, time_name)));
    buffer_append(&join->item_id, buffer_slice(&transcript->item_id));
    join->next_sequence_number = transcript->next_sequence_number;
    return (join->id.length > 0 || transcript->opening.length == 0) && !join->created.failed &&
           !join->item_id.failed;
}

void join_begin_attempt(struct join *join)
{
    buffer_free(&join->progress.heard);
    join->progress = (struct join_progress){0};
}

void join_free(struct join *join)
{
    join_begin_attempt(join);
    plan_free(&join->plan);
    buffer_free(&join->id);
    buffer_free(&join->created);
    buffer_free(&join->item_id);
}

/* Whether the shorter of the two is the beginning of the other. */
static bool agree(struct slice one, struct slice other)
{
    return slice_equal(slice_first(one, other.length), slice_first(other, one.length));
}

/* Some of vLLM's renderers ignore continue_final_message, and open a new turn after the text. */
static bool check_prompt(struct join *join, struct json prompt_ids)
{
    const struct buffer *ids = &join->plan.ids;
    if (join->has_seen_prompt || ids->length == 0 || json_type(prompt_ids) != JSON_ARRAY)
        return true;

    uint64_t last = UINT64_MAX;
    struct json item;
    for (struct json_cursor at = json_items(prompt_ids); json_next_item(&at, &item);)
        json_to_unsigned(item, &last);
    uint32_t expected;
    memcpy(&expected, ids->data + ids->length - sizeof expected, sizeof expected);
    join->has_seen_prompt = last == expected;
    return join->has_seen_prompt;
}

static enum fit judge_restart(const struct join *join, struct slice heard)
{
    /* A completion has no template that could drop the text, so a repeat is the model's own. */
    if (join->plan.api == STREAM_COMPLETION)
        return FIT_GOOD;

    struct slice handed = plan_handed_text(&join->plan, join->plan.channel);
    struct slice opening = slice_trim(slice_first(slice_trim(handed), OPENING_BYTES_MAX));
    heard = slice_trim(heard);
    if (join->has_seen_prompt || opening.length < OPENING_BYTES_MIN || !agree(heard, opening))
        return FIT_GOOD;

    /* A reply that has repeated its beginning before may well do so again. */
    if (slice_find(slice_between(opening.data + 1, slice_end(handed)), opening))
        return FIT_GOOD;
    return heard.length < opening.length ? FIT_UNKNOWN : FIT_BAD;
}

/* The engine does not look for a stop string that begins in its prompt. */
static enum fit judge_stops(const struct plan *plan, struct slice heard)
{
    enum fit fit = FIT_GOOD;
    struct slice handed = plan_handed_text(plan, plan->channel);
    for (struct slice rest = buffer_slice(&plan->stops); rest.length > 0;) {
        struct slice stop = buffer_next_slice(&rest);
        for (size_t length = MIN(stop.length - 1, handed.length); length > 0; length--) {
            struct slice remainder = slice_after(stop, length);
            if (memcmp(slice_end(handed) - length, stop.data, length) != 0 ||
                !agree(heard, remainder))
                continue;
            if (heard.length >= remainder.length)
                return FIT_DIVERGES;
            fit = FIT_UNKNOWN;
        }
    }
    return fit;
}

static struct slice overlap_of(const struct plan *plan)
{
    struct slice text = buffer_slice(&plan->texts[plan->channel]);
    return slice_after(text, text.length - plan->overlap_bytes);
}

static enum fit judge_text(const struct join *join)
{
    struct slice heard = buffer_slice(&join->progress.heard);
    struct slice overlap = overlap_of(&join->plan);
    if (!agree(heard, overlap))
        return FIT_DIVERGES;

    enum fit restart = judge_restart(join, heard);
    enum fit stops = judge_stops(&join->plan, heard);
    if (restart > FIT_GOOD || stops > FIT_GOOD)
        return MAX(restart, stops);
    return heard.length > 0 && heard.length >= overlap.length ? MIN(restart, stops) : FIT_UNKNOWN;
}

/* The stream has gone on to something other than the text that broke off. */
static enum fit judge_departure(const struct join *join, bool is_ending)
{
    const struct plan *plan = &join->plan;
    size_t heard_bytes = join->progress.heard.length;
    if (stream_has_blocks(plan->api) && !join->progress.has_opened_text)
        return FIT_BAD;
    if (is_ending || plan->texts[plan->channel].length == 0)
        return FIT_GOOD;

    struct slice overlap = overlap_of(plan);
    if (slice_trim(slice_after(overlap, MIN(heard_bytes, overlap.length))).length > 0)
        return FIT_DIVERGES;

    /* An engine that does not know that reasoning is open would pass the rest off as the answer. */
    return heard_bytes > 0 || plan->channel == CHANNEL_CONTENT ? FIT_GOOD : FIT_BAD;
}

enum fit join_judge(struct join *join, const struct event *event)
{
    const struct plan *plan = &join->plan;
    if (event->kind == EVENT_CLOSING)
        return judge_departure(join, true);
    if (!event->data.data)
        return FIT_UNKNOWN;

    struct chunk chunk;
    chunk_read(&chunk, plan->api, event->data);
    if (plan_is_spent(plan))
        return stream_has_blocks(plan->api) ? FIT_BAD : FIT_GOOD;
    if (chunk.obstacle == OBSTACLE_UNREADABLE || chunk.obstacle == OBSTACLE_CHOICES ||
        !check_prompt(join, json_get(chunk.root, "prompt_token_ids")))
        return FIT_BAD;
    join->progress.has_opened_text |= chunk.opens_text;

    enum channel other = plan->channel == CHANNEL_CONTENT ? CHANNEL_REASONING : CHANNEL_CONTENT;
    bool has_other = json_raw_string(chunk.texts[other]).length > 0;
    if (has_other && other == CHANNEL_REASONING && plan->texts[CHANNEL_CONTENT].length > 0)
        return FIT_BAD;

    struct buffer storage = {0};
    buffer_append(&join->progress.heard, json_string(chunk.texts[plan->channel], &storage));
    bool has_failed = storage.failed || join->progress.heard.failed;
    buffer_free(&storage);

    enum fit fit = has_failed ? FIT_BAD : judge_text(join);
    bool is_ending =
        json_says_something(chunk.finish_reason) || chunk.obstacle == OBSTACLE_OUTSIDE_TEXT;
    if (fit == FIT_UNKNOWN && (is_ending || has_other || chunk.obstacle))
        return judge_departure(join, is_ending && !has_other);
    return fit;
}
