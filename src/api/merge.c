#include "api/merge.h"

#include "api/edits.h"

static bool is_object(struct slice text)
{
    return slice_starts_with(text, "{");
}

static bool is_array(struct slice text)
{
    return slice_starts_with(text, "[");
}

static void edit_details(struct edits *edits, const char *name, struct slice usage,
                         const struct usage *prefill)
{
    struct slice details = text_member(usage, name);
    if (!prefill->cached_reported && !text_member(details, "cached_tokens").data)
        return;

    struct edits inner = {0};
    buffer_append_unsigned(edits_compose(&inner, "cached_tokens"), prefill->cached_tokens);
    edits_write(&inner, details, edits_compose(edits, name));
}

static void write_usage(struct slice usage, const struct usage *prefill, struct buffer *out)
{
    struct edits edits = {0};
    uint64_t input = 0;
    uint64_t read = 0;

    if (text_member(usage, "prompt_tokens").data) {
        edit_details(&edits, "prompt_tokens_details", usage, prefill);
    } else if (text_member(usage, "input_tokens_details").data) {
        edit_details(&edits, "input_tokens_details", usage, prefill);
    } else if (slice_to_unsigned(text_member(usage, "input_tokens"), &input) &&
               (slice_to_unsigned(text_member(usage, "cache_read_input_tokens"), &read) ||
                prefill->cached_reported)) {
        /* Anthropic's two counts add up to the prompt. */
        uint64_t cached = MIN(prefill->cached_tokens, input + read);
        buffer_append_unsigned(edits_compose(&edits, "cache_read_input_tokens"), cached);
        buffer_append_unsigned(edits_compose(&edits, "input_tokens"), input + read - cached);
    }
    edits_write(&edits, usage, out);
}

bool merge_usage(struct slice text, const struct usage_reader *form, const struct usage *prefill,
                 struct buffer *out)
{
    struct usage_reader reader = {form->envelope, form->reads_events};
    struct slice rest = text;
    const char *copied = text.data;
    for (struct slice usage; (usage = usage_next_object(&reader, &rest)).data;
         copied = slice_end(usage)) {
        struct json unused;
        buffer_append(out, slice_between(copied, usage.data));
        if (json_parse(usage, &unused, NULL) == JSON_OK)
            write_usage(usage, prefill, out);
        else
            buffer_append(out, usage);
    }

    usage_reader_free(&reader);
    if (copied == text.data)
        return false;
    buffer_append(out, slice_between(copied, slice_end(text)));
    return true;
}

/* Writes the first `count` items of `front`, then those of `back` with `shift` added to each. */
static void join_arrays(struct slice front, size_t count, struct slice back, uint64_t shift,
                        struct buffer *out)
{
    struct buffer storage = {0};
    size_t front_count;
    size_t total;
    text_items(front, &storage, &front_count);
    front_count = MIN(front_count, count);
    storage.length = front_count * sizeof(struct slice);
    const struct slice *items = text_items(back, &storage, &total);

    buffer_append_byte(out, '[');
    for (size_t i = 0; i < total; i++) {
        uint64_t number;
        if (i > 0)
            buffer_append_byte(out, ',');
        if (i >= front_count && shift > 0 && slice_to_unsigned(items[i], &number))
            buffer_append_unsigned(out, number + shift);
        else
            buffer_append(out, items[i]);
    }
    buffer_append_byte(out, ']');
    out->failed |= storage.failed;
    buffer_free(&storage);
}

static struct slice item_at(struct slice array, size_t position)
{
    struct buffer storage = {0};
    size_t count;
    const struct slice *items = text_items(array, &storage, &count);
    struct slice item = position < count ? items[position] : NO_SLICE;
    buffer_free(&storage);
    return item;
}

/* Where the text stands after the prefill's first `count` tokens. */
static uint64_t offset_after(struct slice logprobs, size_t count)
{
    uint64_t offset;
    if (!slice_to_unsigned(item_at(text_member(logprobs, "text_offset"), count - 1), &offset))
        return 0;

    struct json token;
    struct buffer storage = {0};
    json_parse(item_at(text_member(logprobs, "tokens"), count - 1), &token, NULL);
    offset += json_string(token, &storage).length;
    buffer_free(&storage);
    return offset;
}

static void join_logprobs(struct slice prefill, size_t count, struct slice decode,
                          struct buffer *out)
{
    static const char *const names[] = {"text_offset", "token_logprobs", "tokens", "top_logprobs"};
    struct edits edits = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct slice front = text_member(prefill, names[i]);
        struct slice back = text_member(decode, names[i]);
        if (is_array(front) && is_array(back))
            join_arrays(front, count, back, i == 0 ? offset_after(prefill, count) : 0,
                        edits_compose(&edits, names[i]));
    }
    edits_write(&edits, decode, out);
}

static void merge_choice(struct slice prefill, struct slice decode, struct buffer *out)
{
    struct slice prompt = text_member(prefill, "prompt_logprobs");
    if (!prompt.data || !is_object(decode)) {
        buffer_append(out, decode);
        return;
    }

    struct buffer storage = {0};
    size_t count;
    text_items(prompt, &storage, &count);
    buffer_free(&storage);

    struct edits edits = {0};
    edits_set(&edits, "prompt_logprobs", prompt);
    struct slice front = text_member(prefill, "logprobs");
    struct slice back = text_member(decode, "logprobs");
    if (count > 0 && is_object(front) && is_object(back))
        join_logprobs(front, count, back, edits_compose(&edits, "logprobs"));
    edits_write(&edits, decode, out);
}

static void merge_choices(struct slice prefill, struct slice decode, struct buffer *out)
{
    struct buffer storage[2] = {0};
    size_t front_count;
    size_t count;
    const struct slice *fronts = text_items(prefill, &storage[0], &front_count);
    const struct slice *backs = text_items(decode, &storage[1], &count);

    const char *copied = decode.data;
    for (size_t i = 0; i < MIN(count, front_count); i++) {
        buffer_append(out, slice_between(copied, backs[i].data));
        merge_choice(fronts[i], backs[i], out);
        copied = slice_end(backs[i]);
    }
    buffer_append(out, slice_between(copied, slice_end(decode)));
    out->failed |= storage[0].failed || storage[1].failed;
    buffer_free(&storage[0]);
    buffer_free(&storage[1]);
}

void merge_logprobs(struct slice prefill, struct slice decode, struct buffer *out)
{
    struct json root;
    if (json_parse(decode, &root, NULL) != JSON_OK || json_type(root) != JSON_OBJECT) {
        buffer_append(out, decode);
        return;
    }

    struct edits edits = {0};
    struct slice meta = text_member(decode, "meta_info");
    struct slice front = text_member(text_member(prefill, "meta_info"), "input_token_logprobs");
    struct slice back = text_member(meta, "input_token_logprobs");
    if (is_array(front) && is_array(back)) {
        struct edits inner = {0};
        join_arrays(front, SIZE_MAX, back, 0, edits_compose(&inner, "input_token_logprobs"));
        edits_write(&inner, meta, edits_compose(&edits, "meta_info"));
    }

    struct slice prompt = text_member(prefill, "prompt_logprobs");
    if (prompt.data)
        edits_set(&edits, "prompt_logprobs", prompt);
    struct slice choices = text_member(decode, "choices");
    if (is_array(choices))
        merge_choices(text_member(prefill, "choices"), choices, edits_compose(&edits, "choices"));
    edits_write(&edits, decode, out);
    json_done();
}
