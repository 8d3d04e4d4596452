#include "api/session.h"

#include "base/hash.h"
#include "key/ring_hash.h"

#include <inttypes.h>
#include <math.h>

enum {
    /* vllm-project/router hashes longer routing text before it makes a key of it. */
    PLAIN_TEXT_BYTES_MAX = 100,

    /* A key is hashed once for each engine, so a huge id is hashed down first. */
    HASH_KEY_BYTES_MAX = 1024,

    LOGGED_ID_BYTES_MAX = 200,
};

/* As Python's str() gives it. */
static struct slice python_text(struct json value, struct buffer *storage)
{
    if (json_type(value) == JSON_STRING)
        return json_string(value, storage);
    if (json_type(value) == JSON_BOOLEAN)
        return json_is_true(value) ? SLICE("True") : SLICE("False");
    return json_is_set(value) ? json_text(value) : NO_SLICE;
}

/* Python's servers read header bytes as Latin-1. */
static struct slice header_text(struct slice value, struct buffer *storage)
{
    for (size_t i = 0; i < value.length; i++) {
        unsigned char byte = (unsigned char)value.data[i];
        if (byte >= 0x80)
            buffer_append_byte(storage, (char)(0xc0 | byte >> 6));
        buffer_append_byte(storage, (char)(byte >= 0x80 ? byte & 0xbf : byte));
    }
    return buffer_slice(storage);
}

static struct slice find_named_id(const struct inspection_input *input, struct json root,
                                  struct buffer *storage)
{
    const char *name = input->options->session_key;
    if (!name)
        return NO_SLICE;
    struct slice id = input->find_header(input->headers, name);
    return id.data ? header_text(id, storage) : python_text(json_get(root, name), storage);
}

static void find_named(const struct inspection_input *input, struct json root,
                       struct session *session)
{
    struct buffer storage = {0};
    struct slice id = find_named_id(input, root, &storage);
    session->has_named = id.data != NULL;
    if (id.data)
        session->named_point = ring_hash_md5(id);
    if (input->wants_session_text)
        buffer_append(&session->named_text, slice_first(id, LOGGED_ID_BYTES_MAX));
    buffer_free(&storage);
}

static struct slice find_chat_session(const struct inspection_input *input,
                                      const struct fields *fields, struct buffer *storage)
{
    if (!input->endpoint->is_chat)
        return NO_SLICE;
    struct json id = json_get(fields->values[FIELD_SESSION_PARAMS], "session_id");
    struct slice text = json_string(id, storage);
    return slice_trim(text).length > 0 ? text : NO_SLICE;
}

static bool write_key(struct session *session, const char *prefix, struct slice id,
                      size_t bytes_max)
{
    if (id.length == 0)
        return false;

    struct buffer *key = &session->hash_key;
    session->id_hash = session_id_hash(id);
    if (id.length > bytes_max) {
        buffer_printf(key, "request_hash:%016" PRIx64, ring_hash_furc(id));
    } else {
        buffer_append_text(key, prefix);
        buffer_append(key, id);
    }
    return true;
}

static bool find_header_key(const struct inspection_input *input, struct session *session)
{
    static const char *const names[][2] = {
        {"x-session-id", "header:x-session-id:"}, {"x-user-id", "header:x-user-id:"},
        {"x-tenant-id", "header:x-tenant-id:"},   {"x-correlation-id", "header:x-correlation-id:"},
        {"x-request-id", "header:x-request-id:"}, {"x-trace-id", "header:x-trace-id:"},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct slice id = input->find_header(input->headers, names[i][0]);
        if (write_key(session, names[i][1], id, HASH_KEY_BYTES_MAX))
            return true;
    }
    return false;
}

static void find_body_key(const struct fields *fields, struct buffer *storage,
                          struct session *session)
{
    const struct {
        struct json id;
        const char *prefix;
    } sources[] = {
        {json_get(fields->values[FIELD_SESSION_PARAMS], "session_id"), "session:"},
        {fields->values[FIELD_USER], "user:"},
        {fields->values[FIELD_SESSION_ID], "session:"},
        {fields->values[FIELD_USER_ID], "user:"},
    };
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        struct json id = sources[i].id;
        struct slice text = json_type(id) == JSON_NUMBER ? json_text(id) : json_string(id, storage);
        if (slice_trim(text).length > 0 &&
            write_key(session, sources[i].prefix, text, HASH_KEY_BYTES_MAX))
            return;
    }
}

void session_find(const struct inspection_input *input, struct json root,
                  const struct fields *fields, struct session *session)
{
    if (input->needs & NEEDS_NAMED_SESSION)
        find_named(input, root, session);
    bool needs_id = input->needs & (NEEDS_HASH_KEY | NEEDS_SESSION_TABLE);
    if (!needs_id && !(input->needs & NEEDS_CHAT_SESSION))
        return;

    struct buffer storage = {0};
    struct slice chat = find_chat_session(input, fields, &storage);
    if (chat.data)
        session->chat = hash_bytes(chat, ~input->seed) | 1;

    if (needs_id && !find_header_key(input, session) &&
        !write_key(session, "request:", chat, PLAIN_TEXT_BYTES_MAX))
        find_body_key(fields, &storage, session);
    buffer_free(&storage);
}

/*
 * The hash policies read more ids than these. A request's or a trace's id changes at every turn,
 * and one user's or tenant's id may be on all of an application's conversations.
 */
uint64_t session_find_conversation(const struct inspection_input *input, struct json root,
                                   const struct fields *fields)
{
    struct json parameters = fields->values[FIELD_SESSION_PARAMS];
    const struct json members[] = {json_get(parameters, "session_id"), json_get(parameters, "id"),
                                   fields->values[FIELD_SESSION_ID]};
    struct buffer storage = {0};
    struct slice id = find_named_id(input, root, &storage);
    if (id.length == 0)
        id = input->find_header(input->headers, "x-session-id");
    for (size_t i = 0; i < COUNT_OF(members) && id.length == 0; i++)
        id = python_text(members[i], &storage);

    uint64_t hash = id.length > 0 ? session_id_hash(id) : 0;
    buffer_free(&storage);
    return hash;
}

static bool read_integer(struct slice text, int64_t *value)
{
    text = slice_trim(text);
    bool negative = slice_skip(&text, "-");
    if (!negative)
        slice_skip(&text, "+");

    uint64_t magnitude;
    if (!slice_to_unsigned(text, &magnitude) || magnitude > INT64_MAX)
        return false;
    *value = negative ? -(int64_t)magnitude : (int64_t)magnitude;
    return true;
}

static bool read_header(const struct inspection_input *input, const char *name, int64_t *value)
{
    return read_integer(input->find_header(input->headers, name), value);
}

static bool read_field(struct json field, int64_t *value)
{
    if (!json_is_set(field))
        return false;
    if (read_integer(json_raw_string(field), value) || read_integer(json_text(field), value))
        return true;

    double number = json_is_true(field);
    bool is_read = json_type(field) == JSON_BOOLEAN ||
                   (slice_to_double(json_text(field), &number) && fabs(number) < 0x1p62);
    if (is_read)
        *value = (int64_t)number;
    return is_read;
}

/* As in the engines, a header overrides the body. */
void priority_find(const struct inspection_input *input, struct json root, struct routing_key *key)
{
    const struct options *options = input->options;
    key->priority = options->priority_default;
    if (read_header(input, options->priority_header, &key->priority) ||
        read_header(input, VLLM_PRIORITY_HEADER, &key->priority))
        return;
    key->priority_is_in_engine_order =
        read_header(input, SGLANG_PRIORITY_HEADER, &key->priority) ||
        read_field(json_get(root, options->priority_field), &key->priority);
}
