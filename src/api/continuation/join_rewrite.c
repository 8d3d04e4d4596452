/* The edits that make a second engine's events those of the reply that the client already has. */
#include "api/continuation/join.h"

#include "base/invariant.h"

enum {
    PATCHES_MAX = 24
};

/* Replacements for values within one event, in the order in which those stand. */
struct patches {
    struct patch {
        struct slice old;
        struct buffer text;
    } items[PATCHES_MAX];
    size_t count;
};

/* Returns the buffer in which to write the replacement. */
static struct buffer *add_patch(struct patches *patches, struct json value)
{
    INVARIANT(patches->count < PATCHES_MAX);
    struct slice old = json_text(value);
    size_t position = patches->count++;
    for (; position > 0 && patches->items[position - 1].old.data > old.data; position--)
        patches->items[position] = patches->items[position - 1];
    patches->items[position] = (struct patch){old};
    return &patches->items[position].text;
}

/* These three leave a value alone that is absent or null. */

static void patch_json(struct patches *patches, struct json value, struct slice json)
{
    if (json_is_set(value) && json.length > 0)
        buffer_append(add_patch(patches, value), json);
}

static void patch_string(struct patches *patches, struct json value, struct slice text)
{
    if (json_is_set(value))
        json_write_string(add_patch(patches, value), text);
}

static void patch_number(struct patches *patches, struct json value, uint64_t number)
{
    if (json_is_set(value))
        buffer_append_unsigned(add_patch(patches, value), number);
}

/* Frees the patches. */
static void write_patched(struct patches *patches, struct slice event, struct buffer *out)
{
    const char *copied = event.data;
    for (struct patch *patch = patches->items; patch < patches->items + patches->count; patch++) {
        buffer_append(out, slice_between(copied, patch->old.data));
        buffer_append(out, buffer_slice(&patch->text));
        out->failed |= patch->text.failed;
        copied = slice_end(patch->old);
        buffer_free(&patch->text);
    }
    buffer_append(out, slice_between(copied, slice_end(event)));
}

static uint64_t count_of(struct json value)
{
    uint64_t count;
    return json_to_unsigned(value, &count) ? count : 0;
}

static uint64_t count_output(const struct plan *plan, uint64_t reported)
{
    uint64_t handed = plan_handed_tokens(plan);
    if (!plan_is_spent(plan))
        return reported + handed;

    /* A model spends a token on ending its reply. */
    bool has_stopped = plan->has_finished && !plan->was_cut_short;
    if (plan->tokens_max == 0)
        return handed + has_stopped;
    return has_stopped ? MIN(handed + 1, plan->tokens_max) : plan->tokens_max;
}

/* The engine counts the handed tokens as prompt, and the client was sent them as output. */
static void patch_usage(const struct plan *plan, struct json usage, struct patches *patches)
{
    static const struct usage_names {
        const char *prompt, *output, *prompt_details, *output_details;
    } spellings[] = {
        {"prompt_tokens", "completion_tokens", "prompt_tokens_details",
         "completion_tokens_details"},
        {"input_tokens", "output_tokens", "input_tokens_details", "output_tokens_details"},
    };
    const struct usage_names *names = &spellings[stream_has_blocks(plan->api)];

    /* Anthropic's input count leaves out what was read from the cache. */
    struct json input = json_get(usage, names->prompt);
    struct json read = json_get(usage, "cache_read_input_tokens");
    uint64_t prompt = count_of(input) + count_of(read);
    prompt -= MIN(prompt, plan_handed_tokens(plan));
    patch_number(patches, read, MIN(count_of(read), prompt));
    patch_number(patches, input, prompt - MIN(count_of(read), prompt));

    struct json cached = json_get(json_get(usage, names->prompt_details), "cached_tokens");
    patch_number(patches, cached, MIN(count_of(cached), prompt));

    struct json output = json_get(usage, names->output);
    uint64_t output_tokens = count_output(plan, count_of(output));
    patch_number(patches, output, output_tokens);
    patch_number(patches, json_get(usage, "total_tokens"), prompt + output_tokens);

    const struct json holders[] = {usage, json_get(usage, names->output_details)};
    for (size_t i = 0; i < COUNT_OF(holders); i++) {
        struct json reasoning = json_get(holders[i], "reasoning_tokens");
        patch_number(patches, reasoning, count_of(reasoning) + plan->tokens[CHANNEL_REASONING]);
    }
}

/* Returns whether the event had text, of which none is left. */
static bool patch_text(struct join *join, const struct chunk *chunk, struct patches *patches)
{
    struct plan *plan = &join->plan;
    struct buffer storage = {0};
    struct slice text = json_string(chunk->texts[plan->channel], &storage);
    size_t dropped = MIN(text.length, plan->overlap_bytes - join->progress.dropped_bytes);
    join->progress.dropped_bytes += dropped;
    text = slice_after(text, dropped);

    if (dropped > 0)
        patch_string(patches, chunk->texts[plan->channel], text);
    if (dropped > 0 && plan->channel == CHANNEL_REASONING)
        patch_string(patches, chunk->reasoning_copy, text);

    /* A response's last events repeat its whole text. */
    if (plan->api == STREAM_RESPONSES && !join->progress.has_closed_text)
        buffer_append(&plan->texts[CHANNEL_CONTENT], text);
    plan->texts[CHANNEL_CONTENT].failed |= storage.failed;
    buffer_free(&storage);
    return dropped > 0 && text.length == 0;
}

/* Each of these returns whether the client is to get the event. */

static bool patch_choice(struct join *join, const struct chunk *chunk, struct patches *patches)
{
    const struct plan *plan = &join->plan;
    struct json delta = json_get(chunk->choice, "delta");
    patch_json(patches, json_get(chunk->root, "created"), buffer_slice(&join->created));
    patch_json(patches, json_get(chunk->root, "prompt_token_ids"), SLICE("null"));
    patch_json(patches, json_get(chunk->choice, "token_ids"), SLICE("null"));
    if (!json_is_set(chunk->choice))
        return !plan->has_usage;

    if (!plan_is_spent(plan)) {
        /* The official client would join a second role to the first. */
        patch_json(patches, json_get(delta, "role"), SLICE("null"));
        patch_text(join, chunk, patches);
        return !chunk->opens_reply;
    }

    /* The one token that the engine had to be asked for is not part of the reply. */
    if (plan->api == STREAM_CHAT)
        patch_json(patches, delta, SLICE("{}"));
    else
        patch_string(patches, chunk->texts[CHANNEL_CONTENT], SLICE(""));
    patch_json(patches, chunk->finish_reason,
               plan->has_finished ? SLICE("null") : SLICE("\"length\""));
    return plan->has_finished ? json_is_set(json_get(chunk->root, "usage"))
                              : json_is_set(chunk->finish_reason);
}

static bool patch_block(struct join *join, const struct chunk *chunk, struct patches *patches)
{
    if (join->progress.has_closed_text)
        return true;
    bool is_emptied = patch_text(join, chunk, patches);
    return !chunk->opens_reply && !chunk->opens_text && !is_emptied;
}

static void patch_item(const struct join *join, struct json item, struct patches *patches)
{
    patch_json(patches, json_get(item, "id"), buffer_slice(&join->item_id));
    patch_string(patches, json_get(json_first(json_get(item, "content")), "text"),
                 buffer_slice(&join->plan.texts[CHANNEL_CONTENT]));
}

static void patch_response(struct join *join, const struct chunk *chunk, struct patches *patches)
{
    struct json root = chunk->root;
    struct slice whole = buffer_slice(&join->plan.texts[CHANNEL_CONTENT]);
    patch_number(patches, json_get(root, "sequence_number"), join->next_sequence_number++);
    patch_json(patches, json_get(chunk->reply, "created_at"), buffer_slice(&join->created));
    patch_item(join, json_first(json_get(chunk->reply, "output")), patches);
    if (join->plan.tokens_max > 0)
        patch_number(patches, json_get(chunk->reply, "max_output_tokens"), join->plan.tokens_max);
    if (join->progress.has_closed_text)
        return;

    patch_json(patches, json_get(root, "item_id"), buffer_slice(&join->item_id));
    patch_string(patches, json_get(root, "text"), whole);
    patch_string(patches, json_get(json_get(root, "part"), "text"), whole);
    patch_item(join, json_get(root, "item"), patches);
}

/* A finished response lists its items, and the text so far needs the first of them to stand in. */
static bool lacks_message(const struct chunk *chunk, const struct event *event)
{
    struct json item = json_first(json_get(chunk->reply, "output"));
    return event->kind == EVENT_CLOSING && !json_string_is(json_get(item, "type"), "message");
}

static bool rewrite_event(struct join *join, const struct event *event, struct buffer *out)
{
    enum stream_api api = join->plan.api;
    struct chunk chunk;
    chunk_read(&chunk, api, event->data);
    if (api == STREAM_RESPONSES && lacks_message(&chunk, event))
        return false;

    struct patches patches;
    patches.count = 0;
    bool is_wanted = stream_has_blocks(api) ? patch_block(join, &chunk, &patches)
                                            : patch_choice(join, &chunk, &patches);
    if (is_wanted && api == STREAM_RESPONSES)
        patch_response(join, &chunk, &patches);
    patch_json(&patches, json_get(chunk.reply, "id"), buffer_slice(&join->id));
    patch_usage(&join->plan, json_get(json_is_set(chunk.reply) ? chunk.reply : chunk.root, "usage"),
                &patches);

    struct json type = json_get(chunk.root, "type");
    join->progress.has_closed_text |= json_string_is(type, "content_block_stop") ||
                                      json_string_is(type, "response.output_item.done");
    size_t length = out->length;
    write_patched(&patches, event->text, out);
    if (!is_wanted)
        out->length = length;
    return chunk.obstacle != OBSTACLE_UNREADABLE || json_is_set(chunk.root);
}

bool join_rewrite(struct join *join, struct slice events, struct buffer *out)
{
    for (struct event event; event_take(&events, &event);) {
        if (event.kind == EVENT_ERROR || !slice_starts_with(event.data, "{"))
            buffer_append(out, event.text);
        else if (!rewrite_event(join, &event, out))
            return false;
    }

    /* The last events of a longer response could not be held whole, and so not be rewritten. */
    const struct buffer *whole = &join->plan.texts[CHANNEL_CONTENT];
    return !out->failed && !whole->failed && whole->length <= EVENT_HELD_BYTES_MAX;
}
