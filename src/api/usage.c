/*
 * Usage is the member of that name at the top of a reply or an event, or in the API's envelope. A
 * member of the same name anywhere else, such as in a tool's arguments, is someone's own data. So
 * the reader follows strings and braces, and nothing more. Later counts replace earlier ones, as
 * streams report running totals.
 */
#include "api/usage.h"

#include "base/json.h"

#include <endian.h>

#define MARK SLICE("\"usage\"")
#define OBJECT_BYTES_MAX (2 * KIB)

/* It looks for the g, which JSON has few of: on an event, memmem's table costs more than that. */
bool may_hold_usage(struct slice text)
{
    const size_t before_g = 4;
    while (text.length >= MARK.length) {
        const char *g = memchr(text.data + before_g, 'g', text.length - MARK.length + 1);
        if (!g)
            break;
        text = slice_between(g - before_g, slice_end(text));
        if (slice_starts_with(text, "\"usage\"") && !slice_starts_with(text, "\"usage\":null"))
            return true;
        text = slice_after(text, 1);
    }
    return false;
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

#define IS_MARKUP(byte) \
    (((byte) == '"') | ((byte) == '\\') | ((byte) == '{') | ((byte) == '}') | ((byte) == '\n'))

/* Texts and lists of numbers are passed over sixteen bytes at a time. */
FOLDED size_t count_plain_bytes(struct slice text)
{
    typedef char block __attribute__((vector_size(16)));
    size_t count = 0;
    for (; count + sizeof(block) <= text.length; count += sizeof(block)) {
        block bytes;
        uint64_t found[2];
        memcpy(&bytes, text.data + count, sizeof bytes);
        bytes = (block)IS_MARKUP(bytes);
        memcpy(found, &bytes, sizeof found);
        if (found[0])
            return count + (size_t)__builtin_ctzll(le64toh(found[0])) / 8;
        if (found[1])
            return count + 8 + (size_t)__builtin_ctzll(le64toh(found[1])) / 8;
    }
    while (count < text.length && !IS_MARKUP(text.data[count]))
        count++;
    return count;
}

/* Only the members of the outermost object, and of an envelope, can be usage or an envelope. */
static bool reads_names(const struct usage_reader *reader)
{
    return reader->depth <= (reader->in_envelope ? 2U : 1U);
}

static void take_plain_bytes(struct usage_reader *reader, struct slice plain)
{
    if (reader->in_string) {
        size_t length = MIN(plain.length, sizeof reader->name - reader->name_length);
        memcpy(reader->name + reader->name_length, plain.data, length);
        reader->name_length += (uint8_t)length;
    } else if (reader->name_length > 0 && (plain = slice_trim(plain)).length > 0 &&
               !slice_is(plain, ":")) {
        reader->name_length = 0;
    }
}

static void open_object(struct usage_reader *reader)
{
    struct slice name = {reader->name, reader->name_length};
    if (reader->depth == 1)
        reader->in_envelope = reader->envelope && slice_is(name, reader->envelope);
    if (reader->usage_depth == 0 && reader->depth == (reader->in_envelope ? 2 : 1) &&
        slice_is(name, "usage"))
        reader->usage_depth = reader->depth + 1;
    reader->depth++;
    reader->name_length = 0;
}

/* Returns whether the byte ends the usage object. */
static bool take_markup(struct usage_reader *reader, char byte)
{
    if (byte == '\n' && reader->reads_events) {
        /* Each line of a stream stands alone, and a comment may hold anything. */
        reader->depth = reader->usage_depth = reader->name_length = 0;
        reader->in_string = false;
        buffer_free(&reader->carry);
    } else if (byte == '"') {
        reader->in_string = !reader->in_string;
        if (reader->in_string)
            reader->name_length = 0;
    } else if (reader->in_string) {
        reader->is_escaped = byte == '\\';
        reader->name_length = sizeof reader->name;
    } else if (byte == '{') {
        open_object(reader);
    } else if (byte == '}' && reader->depth > 0) {
        reader->name_length = 0;
        return reader->depth-- == reader->usage_depth;
    }
    return false;
}

/* A line's end counts as one even after a backslash. */
static struct slice skip_escaped(struct usage_reader *reader, struct slice text)
{
    reader->is_escaped = false;
    return text.data[0] == '\n' ? text : slice_after(text, 1);
}

struct slice usage_next_object(struct usage_reader *reader, struct slice *text)
{
    const char *start = text->data;
    struct slice rest = *text;
    if (reader->is_escaped && rest.length > 0)
        rest = skip_escaped(reader, rest);

    while (rest.length > 0) {
        size_t plain = count_plain_bytes(rest);
        if (plain > 0 && reads_names(reader))
            take_plain_bytes(reader, slice_first(rest, plain));
        rest = slice_after(rest, plain);
        if (rest.length == 0)
            break;

        const char *markup = rest.data;
        start = reader->usage_depth > 0 ? start : markup;
        rest = slice_after(rest, 1);
        if (take_markup(reader, *markup)) {
            reader->usage_depth = 0;
            *text = rest;
            return slice_between(start, rest.data);
        }
        if (reader->is_escaped && rest.length > 0)
            rest = skip_escaped(reader, rest);
    }

    *text = rest;
    if (reader->usage_depth > 0 && reader->carry.length <= OBJECT_BYTES_MAX)
        buffer_append(&reader->carry,
                      slice_first(slice_between(start, text->data), OBJECT_BYTES_MAX + 1));
    return NO_SLICE;
}

void usage_read(struct usage_reader *reader, struct slice piece)
{
    for (struct slice object; (object = usage_next_object(reader, &piece)).data;) {
        if (reader->carry.length > 0) {
            buffer_append(&reader->carry, slice_first(object, OBJECT_BYTES_MAX));
            object = buffer_slice(&reader->carry);
        }
        if (object.length <= OBJECT_BYTES_MAX)
            read_object(object, &reader->usage);
        buffer_free(&reader->carry);
    }
}

void usage_reader_free(struct usage_reader *reader)
{
    buffer_free(&reader->carry);
}
