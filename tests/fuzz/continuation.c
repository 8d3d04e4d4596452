/*
 * A stream that moves. The input's first byte picks the API and the engine's make. The rest is a
 * request, the stream that broke and the stream that continues it, with a form feed between them.
 *
 * These must hold. Events read by pattern give the same text as events that are parsed. The new
 * request is valid JSON. The client gets all of the new text but the overlap.
 */
#include "support.h"

#include "api/continuation/join.h"

#include <stdlib.h>

/* Reads each event by parsing it, and passes over what would stop a transcript. */
static struct buffer read_text(enum stream_api api, enum channel channel, struct slice events)
{
    struct buffer text = {0};
    for (struct event event; event_take(&events, &event);) {
        struct chunk chunk;
        struct buffer storage = {0};
        if (event.kind == EVENT_ERROR || !slice_starts_with(event.data, "{"))
            continue;
        chunk_read(&chunk, api, event.data);
        buffer_append(&text, json_string(chunk.texts[channel], &storage));
        buffer_free(&storage);
    }
    return text;
}

static void check_patterns(const struct transcript *transcript, struct slice events)
{
    struct transcript parsed = {transcript->api};
    for (struct event event; event_take(&events, &event);) {
        buffer_clear(&parsed.pattern);
        if (transcript_read(&parsed, event.text).length > 0)
            break;
    }

    /* A pattern does not check the UTF-8 in its text, which is left for the plan. */
    for (enum channel channel = 0; channel < CHANNEL_COUNT && !parsed.obstacle; channel++) {
        INVARIANT(!transcript->obstacle);
        INVARIANT(buffers_equal(&parsed.texts[channel], &transcript->texts[channel]));
    }
    transcript_free(&parsed);
}

static bool is_all_json(struct slice events)
{
    for (struct event event; event_take(&events, &event);) {
        if (slice_starts_with(event.data, "{") && !is_strict_json(event.data))
            return false;
    }
    return true;
}

static enum fit judge(struct join *join, struct slice events)
{
    enum fit fit = FIT_UNKNOWN;
    for (struct event event; fit == FIT_UNKNOWN && event_take(&events, &event);) {
        if (event.kind == EVENT_ERROR)
            break;
        if (event.kind != EVENT_COMMENT)
            fit = join_judge(join, &event);
    }
    return fit;
}

/* The client gets all that the second engine wrote but the overlap, in events that it can read. */
static void check_join(struct join *join, struct slice events)
{
    const struct plan *plan = &join->plan;
    struct buffer out = {0};
    if (judge(join, events) == FIT_GOOD && join_rewrite(join, events, &out) &&
        is_all_json(events) && !plan_is_spent(plan) && !stream_has_blocks(plan->api)) {
        struct buffer written = read_text(plan->api, plan->channel, events);
        struct buffer passed = read_text(plan->api, plan->channel, buffer_slice(&out));
        size_t dropped = MIN(plan->overlap_bytes, written.length);
        if (join->progress.heard.length >= plan->overlap_bytes)
            INVARIANT(
                slice_equal(slice_after(buffer_slice(&written), dropped), buffer_slice(&passed)));
        buffer_free(&written);
        buffer_free(&passed);
    }
    buffer_free(&out);
}

static void check_request(struct plan *plan, struct slice body)
{
    for (enum channel channel = 0; channel < CHANNEL_COUNT; channel++)
        plan->tokens[channel] = (uint32_t)(plan_handed_text(plan, channel).length / 4);

    struct buffer request = {0};
    plan_write_request(plan, body, &request);
    INVARIANT(!is_strict_json(body) || is_strict_json(buffer_slice(&request)));
    buffer_free(&request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;

    struct slice rest = {(const char *)data + 1, size - 1};
    struct slice parts[3];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        parts[i] = slice_cut(&rest, '\f');
        parts[i].data = exact_copy(parts[i]);
    }

    struct transcript transcript = {STREAM_CHAT + data[0] % 4};
    transcript_read(&transcript, parts[1]);
    check_patterns(&transcript, parts[1]);

    struct join join = {0};
    if (plan_make(&join.plan, &transcript, parts[0], MAKE_VLLM + data[0] / 4 % 3) ==
            OBSTACLE_NONE &&
        join_init(&join, &transcript)) {
        check_request(&join.plan, parts[0]);
        check_join(&join, parts[2]);
    }

    join_free(&join);
    transcript_free(&transcript);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        free((void *)parts[i].data);
    return 0;
}
