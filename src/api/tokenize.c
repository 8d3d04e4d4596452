#include "api/tokenize.h"

#include "api/digest.h"
#include "api/fields.h"
#include "api/outline.h"

/* The only item of an array, or the value itself if it is anything else. */
static struct json unwrap(struct json value)
{
    struct json first;
    struct json second;
    struct json_cursor items = json_items(value);
    bool single = json_next_item(&items, &first) && !json_next_item(&items, &second);
    return single && json_type(first) != JSON_NUMBER ? first : value;
}

bool token_ids_read(struct json array, struct buffer *ids)
{
    struct json item;
    for (struct json_cursor at = json_items(unwrap(array)); json_next_item(&at, &item);) {
        uint64_t number;
        if (!json_to_unsigned(item, &number) || number > UINT32_MAX) {
            buffer_free(ids);
            return false;
        }
        uint32_t id = (uint32_t)number;
        BUFFER_PUSH(ids, id);
    }
    return ids->length > 0 && !ids->failed;
}

static void write_member(struct buffer *out, const char *name, struct json value)
{
    if (!json_is_set(value))
        return;
    buffer_printf(out, ",\"%s\":", name);
    buffer_append(out, json_text(value));
}

/* The chat route hands these to the template, and /tokenize would not. */
static void write_template_arguments(struct buffer *out, struct json root)
{
    struct json given = json_get(root, "chat_template_kwargs");
    struct json documents = json_get(root, "documents");
    struct json effort = json_get(root, "reasoning_effort");

    struct edit edits[3];
    size_t count = 0;
    if (json_is_set(documents))
        edits[count++] = (struct edit){"documents", json_text(documents)};
    if (json_is_set(effort))
        edits[count++] = (struct edit){"reasoning_effort", json_text(effort)};
    if (json_is_set(effort) && json_type(json_get(given, "enable_thinking")) == JSON_ABSENT)
        edits[count++] = (struct edit){
            "enable_thinking", json_string_is(effort, "none") ? SLICE("false") : SLICE("true")};

    if (count > 0 || json_is_set(given)) {
        buffer_append_text(out, ",\"chat_template_kwargs\":");
        object_write_edited(out, given, edits, count);
    }
}

static void write_chat(struct buffer *out, struct json root)
{
    static const char *const copied[] = {
        "tools",         "add_generation_prompt", "continue_final_message",
        "chat_template", "tool_choice",           "response_format"};
    buffer_append_text(out, "{\"messages\":");
    buffer_append(out, json_text(json_get(root, "messages")));
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        write_member(out, copied[i], json_get(root, copied[i]));
    write_template_arguments(out, root);
}

bool tokenize_write_request(const struct endpoint *endpoint, struct slice request,
                            struct buffer *out)
{
    struct json root;
    json_parse(request, &root, NULL);
    struct json text = {0};
    if (endpoint->text_field)
        text = unwrap(json_get(root, endpoint->text_field));

    /* /tokenize knows nothing of these, and would return ids that the engine never prefills. */
    if (json_is_set(json_get(root, "truncate_prompt_tokens")) ||
        !is_blank(json_get(root, "suffix"))) {
        json_done();
        return false;
    }

    if (endpoint->is_chat && json_type(json_get(root, "messages")) == JSON_ARRAY) {
        write_chat(out, root);
    } else if (json_type(text) == JSON_STRING) {
        buffer_append_text(out, "{\"prompt\":");
        buffer_append(out, json_text(text));
    } else {
        json_done();
        return false;
    }

    write_member(out, "model", json_get(root, "model"));
    write_member(out, "add_special_tokens", json_get(root, "add_special_tokens"));
    buffer_append_byte(out, '}');
    json_done();
    return !out->failed;
}

bool tokenize_read_reply(struct slice reply, struct buffer *ids)
{
    struct json root;
    json_parse(reply, &root, NULL);
    root = unwrap(root);
    bool found = token_ids_read(json_get(root, "token_ids"), ids) ||
                 token_ids_read(json_get(root, "tokens"), ids);
    json_done();
    return found;
}

bool tokenize_blames_request(struct slice reply)
{
    struct json root;
    json_parse(reply, &root, NULL);
    bool blames = json_is_set(json_get(json_get(root, "error"), "param"));
    json_done();
    return blames;
}
