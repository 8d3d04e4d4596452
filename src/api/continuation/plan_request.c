/* The client's request again, with the output so far at the end of its prompt. */
#include "api/continuation/plan.h"

#include "api/edits.h"

/* All but the closing quote or bracket. */
static struct slice left_open(struct json value)
{
    struct slice text = json_text(value);
    return slice_first(text, text.length - 1);
}

static void write_longer_string(struct buffer *out, struct json string, struct slice addition)
{
    struct buffer quoted = {0};
    json_write_string(&quoted, addition);
    out->failed |= quoted.failed;
    buffer_append(out, left_open(string));
    buffer_append(out, slice_after(buffer_slice(&quoted), MIN(quoted.length, 1)));
    buffer_free(&quoted);
}

static void write_prompt(const struct plan *plan, struct json prompt, struct buffer *out)
{
    prompt = plan_single_prompt(prompt);
    if (!plan->has_token_prompt) {
        write_longer_string(out, prompt, plan_handed_text(plan, CHANNEL_CONTENT));
        return;
    }

    const uint32_t *ids = (const void *)plan->ids.data;
    buffer_append(out, left_open(prompt));
    for (size_t i = 0; i < plan->ids.length / sizeof *ids; i++) {
        buffer_append_byte(out, ',');
        buffer_append_unsigned(out, ids[i]);
    }
    buffer_append_byte(out, ']');
}

static void write_tagged_content(const struct plan *plan, struct buffer *out)
{
    struct buffer text = {0};
    struct slice reasoning = plan_handed_text(plan, CHANNEL_REASONING);
    buffer_append_text(&text, reasoning.data[0] == '\n' ? REASONING_TAG : REASONING_TAG "\n");
    buffer_append(&text, reasoning);
    if (plan->channel == CHANNEL_CONTENT)
        buffer_append_text(&text, "</think>");
    buffer_append(&text, plan_handed_text(plan, CHANNEL_CONTENT));
    json_add_text(out, "content", buffer_slice(&text));
    out->failed |= text.failed;
    buffer_free(&text);
}

static void write_message(const struct plan *plan, struct buffer *out)
{
    struct slice reasoning = plan_handed_text(plan, CHANNEL_REASONING);
    struct slice content = plan_handed_text(plan, CHANNEL_CONTENT);
    buffer_append_text(out, "{\"role\":\"assistant\"");
    if (plan->api == STREAM_RESPONSES) {
        buffer_append_text(out, ",\"type\":\"message\",\"id\":\"msg_unfinished\","
                                "\"status\":\"incomplete\","
                                "\"content\":[{\"type\":\"output_text\",\"annotations\":[]");
        json_add_text(out, "text", content);
        buffer_append_text(out, "}]");
    } else if (plan_uses_tag(plan)) {
        write_tagged_content(plan, out);
    } else {
        if (reasoning.length > 0)
            json_add_text(out, "reasoning_content", reasoning);
        if (reasoning.length > 0 && plan->make == MAKE_VLLM)
            json_add_text(out, "reasoning", reasoning);
        json_add_text(out, "content", content);
    }
    buffer_append_byte(out, '}');
}

static void write_messages(const struct plan *plan, struct json messages, struct buffer *out)
{
    struct json begun = json_get(plan_assistants_turn(messages), "content");
    if (json_is_set(begun)) {
        struct slice whole = json_text(messages);
        buffer_append(out, slice_between(whole.data, json_text(begun).data));
        write_longer_string(out, begun, plan_handed_text(plan, CHANNEL_CONTENT));
        buffer_append(out, slice_between(slice_end(json_text(begun)), slice_end(whole)));
        return;
    }

    if (json_type(messages) == JSON_STRING) {
        buffer_append_text(out, "[{\"role\":\"user\",\"content\":");
        buffer_append(out, json_text(messages));
        buffer_append_byte(out, '}');
    } else {
        buffer_append(out, left_open(messages));
    }
    buffer_append_byte(out, ',');
    write_message(plan, out);
    buffer_append_byte(out, ']');
}

static void edit_prompt(const struct plan *plan, struct json root, struct edits *edits)
{
    const char *name = plan_prompt_name(plan->api);
    if (plan->api == STREAM_COMPLETION)
        write_prompt(plan, json_get(root, name), edits_compose(edits, name));
    else
        write_messages(plan, json_get(root, name), edits_compose(edits, name));
    if (plan->api != STREAM_CHAT)
        return;

    bool names_field = plan->make == MAKE_LLAMA_CPP && plan->channel == CHANNEL_REASONING;
    edits_set(edits, "continue_final_message",
              names_field ? SLICE("\"reasoning_content\"") : SLICE("true"));
    edits_set(edits, "add_generation_prompt", SLICE("false"));
}

static void edit_limits(const struct plan *plan, struct json root, struct edits *edits)
{
    uint64_t handed = plan_handed_tokens(plan);
    bool is_spent = plan_is_spent(plan);
    if (plan->tokens_min > 0)
        buffer_append_unsigned(edits_compose(edits, "min_tokens"),
                               is_spent ? 0 : plan->tokens_min - MIN(handed, plan->tokens_min));
    if (plan->tokens_max == 0 && !is_spent)
        return;

    uint64_t left = is_spent ? 1 : plan->tokens_max - handed;
    size_t earlier_edits = edits->count;
    for (size_t i = 0; i < COUNT_OF(plan_limit_names); i++) {
        if (json_is_set(json_get(root, plan_limit_names[i])))
            buffer_append_unsigned(edits_compose(edits, plan_limit_names[i]), left);
    }
    if (edits->count == earlier_edits)
        buffer_append_unsigned(edits_compose(edits, "max_tokens"), left);
}

void plan_write_request(const struct plan *plan, struct slice body, struct buffer *out)
{
    struct json root;
    if (json_parse(body, &root, NULL) != JSON_OK) {
        out->failed = true;
        return;
    }

    struct edits edits = {0};
    if (plan_handed_text(plan, CHANNEL_REASONING).length > 0 ||
        plan_handed_text(plan, CHANNEL_CONTENT).length > 0)
        edit_prompt(plan, root, &edits);
    edit_limits(plan, root, &edits);
    edits_write(&edits, body, out);
    json_done();
}
