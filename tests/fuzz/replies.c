/*
 * Engines' replies: event framing, usage and merges. The input is a reply, plain or streamed, and
 * may go on with a zero byte and a prefill engine's reply.
 *
 * These must hold. After each piece, exactly the whole events have been released. Usage does not
 * depend on the cuts, nor does the merge of a well-formed stream. Merges keep JSON valid, and
 * merging usage twice changes nothing more.
 */
#include "support.h"

#include "api/edits.h"
#include "api/events.h"
#include "api/merge.h"

#include <stdlib.h>

/* Well below the length at which the reader gives up on a usage object. */
enum {
    SHORT_REPLY_BYTES = 1024
};

/* Finds the ends of events going forwards, where the framer goes backwards. */
struct event_model {
    size_t seen;
    size_t whole; /* The length of all the whole events. */
    size_t line_ends;
    char previous;
};

static void model_take(struct event_model *model, struct slice piece)
{
    for (size_t i = 0; i < piece.length; i++) {
        char byte = piece.data[i];
        if (byte != '\r' && byte != '\n')
            model->line_ends = 0;
        else if (byte == '\r' || model->previous != '\r')
            model->line_ends++;

        model->previous = byte;
        model->seen++;
        if (model->line_ends >= 2)
            model->whole = model->seen;
    }
}

static const struct usage_reader of_events = {"response", .reads_events = true};
static const struct usage_reader of_body = {0};

static void append_merged(struct slice text, const struct usage_reader *form,
                          const struct usage *prefill, struct buffer *out)
{
    size_t length = out->length;
    if (!merge_usage(text, form, prefill, out)) {
        INVARIANT(out->length == length);
        buffer_append(out, text);
    }
}

/* Passes the reply along as the proxy does, and appends what a client would get. */
static struct usage relay(struct slice reply, enum cutting cutting, const struct usage *prefill,
                          struct buffer *merged)
{
    struct event_framer framer = {0};
    struct usage_reader reader = of_events;
    struct event_model model = {0};
    struct cutter cutter = cutter_open(reply, cutting);
    size_t released = 0;

    for (bool last = false; !last;) {
        struct slice piece = SLICE("");
        last = !cutter_next(&cutter, &piece);
        usage_read(&reader, piece);
        INVARIANT(reader.carry.length <= 5 * KIB);
        model_take(&model, piece);

        struct buffer joined = {0};
        struct slice ready = event_framer_take(&framer, piece, last, &joined);
        INVARIANT(ready.data);
        INVARIANT(slice_equal(ready, slice_first(slice_after(reply, released), ready.length)));
        released += ready.length;
        INVARIANT(released == (last ? reply.length : model.whole));
        INVARIANT(event_framer_is_midway(&framer) == (released < model.seen));

        append_merged(ready, &of_events, prefill, merged);
        buffer_free(&joined);
    }

    event_framer_free(&framer);
    usage_reader_free(&reader);
    return reader.usage;
}

static bool usages_equal(struct usage left, struct usage right)
{
    return left.prompt_tokens == right.prompt_tokens && left.output_tokens == right.output_tokens &&
           left.cached_tokens == right.cached_tokens && left.reported == right.reported &&
           left.cached_reported == right.cached_reported;
}

/* Whether every line is blank, names an event, or has a JSON object as its data. */
static bool is_json_stream(struct slice text)
{
    while (text.length > 0) {
        struct slice line = slice_trim(slice_cut(&text, '\n'));
        if (slice_find(line, SLICE("\r")))
            return false;
        if (slice_skip(&line, "data: ") && slice_starts_with(line, "{") && is_strict_json(line))
            continue;
        if (slice_find(line, SLICE("\"")))
            return false;
    }
    return true;
}

static void check_cuts(struct slice reply, const struct usage *prefill)
{
    struct buffer expected = {0};
    struct usage usage = relay(reply, CUT_NOWHERE, prefill, &expected);
    bool well_formed = is_json_stream(reply);
    INVARIANT(!well_formed || is_json_stream(buffer_slice(&expected)));
    INVARIANT(events_summarise(reply).outputs ==
                  events_summarise(buffer_slice(&expected)).outputs ||
              !well_formed);

    for (enum cutting cutting = CUT_FINELY; cutting < CUTTING_COUNT; cutting++) {
        struct buffer merged = {0};
        INVARIANT(usages_equal(relay(reply, cutting, prefill, &merged), usage));
        INVARIANT(!well_formed || buffers_equal(&merged, &expected));
        buffer_free(&merged);
    }
    buffer_free(&expected);
}

static void check_usage_merge(struct slice reply, const struct usage *prefill)
{
    struct buffer once = {0};
    struct buffer twice = {0};
    append_merged(reply, &of_body, prefill, &once);
    append_merged(buffer_slice(&once), &of_body, prefill, &twice);
    INVARIANT(buffers_equal(&once, &twice));

    /* A name that is spelt with escapes is not looked for; no engine writes one. */
    struct slice usage = text_member(buffer_slice(&once), "usage");
    if (prefill->cached_reported && text_member(usage, "prompt_tokens").data &&
        !slice_find(reply, SLICE("\\u"))) {
        struct slice details = text_member(usage, "prompt_tokens_details");
        uint64_t cached;
        INVARIANT(slice_to_unsigned(text_member(details, "cached_tokens"), &cached));
        INVARIANT(cached == prefill->cached_tokens);
    }
    INVARIANT(is_strict_json(buffer_slice(&once)));

    buffer_free(&once);
    buffer_free(&twice);
}

static size_t count_choices(struct slice reply)
{
    struct buffer storage = {0};
    size_t count;
    text_items(text_member(reply, "choices"), &storage, &count);
    buffer_free(&storage);
    return count;
}

static void check_logprobs_merge(struct slice prefill, struct slice decode)
{
    struct buffer out = {0};
    merge_logprobs(prefill, decode, &out);
    struct slice merged = buffer_slice(&out);

    if (is_strict_json(decode) && (prefill.length == 0 || is_strict_json(prefill))) {
        INVARIANT(is_strict_json(merged));
        INVARIANT(count_choices(merged) == count_choices(decode));
        INVARIANT(slice_equal(text_member(merged, "usage"), text_member(decode, "usage")));
    }
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The model leaves out the bounds on an event and on the members of an object. */
    struct slice prefill = slice_first((struct slice){(const char *)data, size}, 8 * KIB);
    struct slice reply = slice_cut(&prefill, '\0');
    char *copy = exact_copy(reply);
    reply.data = copy;

    struct usage_reader reader = {0};
    usage_read(&reader, prefill);
    usage_reader_free(&reader);

    check_cuts(reply, &reader.usage);
    check_logprobs_merge(prefill, reply);
    if (reply.length < SHORT_REPLY_BYTES && is_strict_json(reply))
        check_usage_merge(reply, &reader.usage);

    free(copy);
    return 0;
}
