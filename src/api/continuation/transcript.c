/*
 * An engine's events for one reply mostly differ only in their text. So an event that has been
 * parsed becomes a pattern, and the events that fit it cost two comparisons and a short copy.
 */
#include "api/continuation/transcript.h"

#include "api/events.h"

static void add_text(struct transcript *transcript, enum channel channel, struct slice text)
{
    if (text.length == 0)
        return;
    transcript->starts[transcript->deltas[channel]++ % RECENT_DELTAS] =
        (uint32_t)transcript->texts[channel].length;
    buffer_append(&transcript->texts[channel], text);
}

/* Takes the next event if it fits the pattern. */
static bool take_by_pattern(struct transcript *transcript, struct slice *events)
{
    struct slice pattern = buffer_slice(&transcript->pattern);
    size_t start = transcript->text_offset;
    if (pattern.length == 0 || events->length < pattern.length ||
        memcmp(events->data, pattern.data, start) != 0)
        return false;

    size_t end = start;
    for (bool is_escaped = false; end < events->length; end++) {
        char byte = events->data[end];
        if ((unsigned char)byte < ' ' || (byte == '"' && !is_escaped))
            break;
        is_escaped = byte == '\\' && !is_escaped;
    }

    struct slice closing = slice_after(pattern, start);
    struct slice rest = slice_after(*events, end);
    if (!slice_equal(slice_first(rest, closing.length), closing))
        return false;
    add_text(transcript, transcript->pattern_channel,
             slice_between(events->data + start, rest.data));
    *events = slice_after(rest, closing.length);
    return true;
}

static void learn_pattern(struct transcript *transcript, struct slice event, struct slice text,
                          enum channel channel)
{
    buffer_clear(&transcript->pattern);
    buffer_reserve(&transcript->pattern, event.length - text.length);
    buffer_append(&transcript->pattern, slice_between(event.data, text.data));
    transcript->text_offset = transcript->pattern.length;
    transcript->pattern_channel = channel;
    buffer_append(&transcript->pattern, slice_between(slice_end(text), slice_end(event)));
}

static void take_texts(struct transcript *transcript, const struct chunk *chunk, struct slice event)
{
    struct slice reasoning = json_raw_string(chunk->texts[CHANNEL_REASONING]);
    struct slice content = json_raw_string(chunk->texts[CHANNEL_CONTENT]);
    if (reasoning.length == 0 && content.length == 0)
        return;

    /* A message has one place for reasoning, which is before its content. */
    if (reasoning.length > 0 && transcript->texts[CHANNEL_CONTENT].length > 0)
        transcript->obstacle = OBSTACLE_REASONING;
    add_text(transcript, CHANNEL_REASONING, reasoning);
    add_text(transcript, CHANNEL_CONTENT, content);

    /* The events of a response are numbered, so no two fit one pattern. */
    buffer_clear(&transcript->pattern);
    if ((reasoning.length > 0 && content.length > 0) || transcript->api == STREAM_RESPONSES ||
        json_is_set(chunk->reasoning_copy))
        return;
    if (content.length > 0)
        learn_pattern(transcript, event, content, CHANNEL_CONTENT);
    else
        learn_pattern(transcript, event, reasoning, CHANNEL_REASONING);
}

/* False means that the event is the engine's word that it has given up, and was not taken. */
static bool take_by_parsing(struct transcript *transcript, const struct event *event)
{
    struct chunk chunk;
    chunk_read(&chunk, transcript->api, event->data);

    /* By default, this is how vLLM ends its streams when it is told to stop. */
    if (json_string_is(chunk.finish_reason, "abort"))
        return false;

    transcript->obstacle = chunk.obstacle;
    if (transcript->opening.length == 0 && json_is_set(json_get(chunk.reply, "id")))
        buffer_append(&transcript->opening, event->data);

    if (chunk.opens_text) {
        if (transcript->is_in_text)
            transcript->obstacle = OBSTACLE_OUTSIDE_TEXT;
        transcript->is_in_text = true;
        buffer_append(&transcript->item_id, json_text(json_get(chunk.root, "item_id")));
    }
    uint64_t number;
    if (transcript->api == STREAM_RESPONSES &&
        json_to_unsigned(json_get(chunk.root, "sequence_number"), &number))
        transcript->next_sequence_number = number + 1;

    take_texts(transcript, &chunk, event->text);
    if (json_says_something(chunk.finish_reason)) {
        transcript->has_finished = true;
        transcript->was_cut_short = json_string_is(chunk.finish_reason, "length");
    }
    transcript->has_usage |= transcript->has_finished && !json_is_set(chunk.choice);
    return true;
}

struct slice transcript_read(struct transcript *transcript, struct slice events)
{
    while (events.length > 0 && !transcript->obstacle) {
        if (take_by_pattern(transcript, &events))
            continue;

        struct event event;
        struct slice rest = events;
        event_take(&rest, &event);
        if (event.kind == EVENT_ERROR)
            break;
        if (event.kind == EVENT_CLOSING)
            transcript->obstacle = OBSTACLE_OUTSIDE_TEXT;
        else if (event.data.data && !take_by_parsing(transcript, &event))
            break;
        if (transcript->pattern.failed)
            buffer_free(&transcript->pattern);
        events = rest;
    }

    if (transcript->texts[CHANNEL_REASONING].failed || transcript->texts[CHANNEL_CONTENT].failed ||
        transcript->opening.failed || transcript->item_id.failed)
        transcript->obstacle = OBSTACLE_BUDGET;
    return events;
}

uint32_t transcript_count_deltas(const struct transcript *transcript, enum channel channel,
                                 size_t left_out_bytes)
{
    struct slice text = buffer_slice(&transcript->texts[channel]);
    uint32_t count = transcript->deltas[channel];
    for (size_t i = 0; i < RECENT_DELTAS && count > 0 && left_out_bytes > 0; i++, count--) {
        struct buffer storage = {0};
        struct slice end = slice_after(text, transcript->starts[(count - 1) % RECENT_DELTAS]);
        size_t bytes = json_unescape(end, &storage).length;
        buffer_free(&storage);
        if (bytes > left_out_bytes)
            break;
    }
    return count;
}

size_t transcript_bytes(const struct transcript *transcript)
{
    return transcript->texts[CHANNEL_REASONING].capacity +
           transcript->texts[CHANNEL_CONTENT].capacity + transcript->opening.capacity +
           transcript->item_id.capacity + transcript->pattern.capacity;
}

void transcript_free(struct transcript *transcript)
{
    for (enum channel channel = 0; channel < CHANNEL_COUNT; channel++)
        buffer_free(&transcript->texts[channel]);
    buffer_free(&transcript->opening);
    buffer_free(&transcript->item_id);
    buffer_free(&transcript->pattern);
}
