/*
 * Inside a JSON string every quote is escaped, so `"usage":` can only be a member name, and a plain
 * search finds it. Later counts replace earlier ones, as streams report running totals.
 */
#include "api/usage.h"

#include "base/json.h"

#define MARK SLICE("\"usage\"")
enum {
    MEMBER_BYTES_MAX = 2048
};

/* By its g, which JSON has few of: on an event, memmem's table costs more than its search. */
static const char *find_mark(struct slice text)
{
    enum {
        G_OFFSET = 4
    };
    for (size_t start = 0; start + MARK.length <= text.length; start++) {
        const char *g =
            memchr(text.data + start + G_OFFSET, 'g', text.length - MARK.length - start + 1);
        if (!g)
            break;
        start = (size_t)(g - text.data) - G_OFFSET;
        if (memcmp(text.data + start, MARK.data, MARK.length) == 0)
            return text.data + start;
    }
    return NULL;
}

static bool read_count(struct json value, uint32_t *count)
{
    uint64_t number;
    if (!json_to_unsigned(value, &number) || number > INT32_MAX / 2)
        return false;
    *count = (uint32_t)number;
    return true;
}

static void read_object(struct slice text, struct usage *usage)
{
    enum {
        PROMPT,
        COMPLETION,
        DETAILS,
        INPUT,
        OUTPUT,
        INPUT_DETAILS,
        READ,
        CREATED,
        NAME_COUNT
    };
    static const struct slice names[NAME_COUNT] = {
        JSON_NAME("prompt_tokens"),           JSON_NAME("completion_tokens"),
        JSON_NAME("prompt_tokens_details"),   JSON_NAME("input_tokens"),
        JSON_NAME("output_tokens"),           JSON_NAME("input_tokens_details"),
        JSON_NAME("cache_read_input_tokens"), JSON_NAME("cache_creation_input_tokens"),
    };
    struct json object;
    struct json values[NAME_COUNT];
    json_parse(text, &object, NULL);
    json_pick(object, names, NAME_COUNT, values);

    usage->reported |= read_count(values[COMPLETION], &usage->output_tokens) ||
                       read_count(values[OUTPUT], &usage->output_tokens);
    usage->reported |= read_count(values[PROMPT], &usage->prompt_tokens);

    struct json details = values[json_is_set(values[DETAILS]) ? DETAILS : INPUT_DETAILS];
    usage->cached_reported |= read_count(json_get(details, "cached_tokens"), &usage->cached_tokens);

    /* Anthropic's input count leaves out what was read from or written to the cache. */
    uint32_t input;
    uint32_t created = 0;
    if (read_count(values[INPUT], &input)) {
        read_count(values[CREATED], &created);
        if (read_count(values[READ], &usage->cached_tokens)) {
            usage->cached_reported = true;
            input += usage->cached_tokens;
        }
        usage->prompt_tokens = input + created;
        usage->reported = true;
    }
}

/* `rest` follows the mark. False means that it ends too soon to tell if there is an `object`. */
static bool find_object(struct slice rest, struct slice *object)
{
    *object = NO_SLICE;
    rest = slice_trim(slice_first(rest, MEMBER_BYTES_MAX));
    if (!slice_skip(&rest, ":"))
        return rest.length > 0;
    rest = slice_trim(rest);
    if (!slice_starts_with(rest, "{"))
        return rest.length > 0;

    size_t depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < rest.length; i++) {
        char byte = rest.data[i];
        if (byte == '"') {
            quoted = !quoted;
        } else if (quoted) {
            i += byte == '\\';
        } else if (byte == '{') {
            depth++;
        } else if (byte == '}' && --depth == 0) {
            *object = slice_first(rest, i + 1);
            return true;
        }
    }
    return false;
}

struct slice usage_next_object(struct slice *text)
{
    struct slice object = NO_SLICE;
    for (const char *found; !object.data && (found = find_mark(*text));) {
        find_object(slice_between(found + MARK.length, slice_end(*text)), &object);
        *text =
            slice_between(object.data ? slice_end(object) : found + MARK.length, slice_end(*text));
    }
    return object;
}

/* Returns the end of `text` that has to be looked at again when more has come. */
static struct slice scan(struct slice text, struct usage *usage)
{
    const char *end = slice_end(text);
    for (const char *found; (found = find_mark(text));) {
        text = slice_between(found + MARK.length, end);
        struct slice object;
        if (!find_object(text, &object) && text.length < MEMBER_BYTES_MAX)
            return slice_between(found, end);
        if (object.data)
            read_object(object, usage);
    }

    for (size_t length = MIN(text.length, MARK.length - 1); length > 0; length--) {
        if (end[-(ptrdiff_t)length] == '"' && memcmp(end - length, MARK.data, length) == 0)
            return slice_between(end - length, end);
    }
    return NO_SLICE;
}

void usage_read(struct usage_reader *reader, struct slice piece)
{
    struct buffer *carry = &reader->carry;
    if (piece.length == 0)
        return;
    if (carry->length == 0) {
        buffer_append(carry, scan(piece, &reader->usage));
        return;
    }

    struct buffer joined = *carry;
    *carry = (struct buffer){0};
    buffer_append(&joined, piece);
    buffer_append(carry, scan(buffer_slice(&joined), &reader->usage));
    buffer_free(&joined);
}

void usage_reader_free(struct usage_reader *reader)
{
    buffer_free(&reader->carry);
}
