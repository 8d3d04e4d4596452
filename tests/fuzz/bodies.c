/*
 * JSON request bodies: reading, inspection, splices and tokenize requests. The input is a body.
 *
 * These must hold. What a separate RFC 8259 checker accepts is accepted. White space changes
 * neither the key, the model nor the token ids. A splice keeps valid JSON valid, sets what it was
 * told to, and leaves other members byte for byte. Tokenize requests are valid JSON and carry the
 * same messages.
 */
#include "support.h"

#include "api/edits.h"
#include "api/inspection.h"
#include "api/tokenize.h"
#include "http/headers.h"

#include <limits.h>

static const char *const routes[] = {
    "/v1/chat/completions",   "/v1/completions", "/v1/responses",
    "/v1/messages",           "/v1/embeddings",  "/generate",
    "/inference/v1/generate", "/v1/score",       "/v1/unknown",
};

/* Writes the value again from its parts, with white space wherever it is allowed. */
static void write_spaced(struct json value, struct slice parent, struct buffer *out)
{
    struct slice text = json_text(value);
    INVARIANT(text.length > 0 && lies_within(text, parent));

    enum json_type type = json_type(value);
    if (type != JSON_OBJECT && type != JSON_ARRAY) {
        buffer_append(out, text);
        return;
    }
    INVARIANT(text.data[0] == (type == JSON_OBJECT ? '{' : '['));
    INVARIANT(slice_ends_with(text, type == JSON_OBJECT ? "}" : "]"));

    struct json name;
    struct json child;
    const char *separator = "\n";
    buffer_append_byte(out, text.data[0]);
    for (struct json_cursor at = json_members(value); json_next_member(&at, &name, &child);) {
        buffer_append_text(out, separator);
        write_spaced(name, text, out);
        buffer_append_text(out, " :\t");
        write_spaced(child, text, out);
        separator = " , ";
    }
    for (struct json_cursor at = json_items(value); json_next_item(&at, &child);) {
        buffer_append_text(out, separator);
        write_spaced(child, text, out);
        separator = " , ";
    }
    buffer_append_text(out, type == JSON_OBJECT ? "\r\n}" : "\r\n]");
}

static void check_string_round_trip(struct slice text, bool is_utf8)
{
    struct buffer quoted = {0};
    struct buffer storage = {0};
    struct json value;

    json_write_string(&quoted, text);
    INVARIANT(is_strict_json(buffer_slice(&quoted)));
    INVARIANT(json_parse(buffer_slice(&quoted), &value, NULL) == JSON_OK);
    INVARIANT(!is_utf8 || slice_equal(json_string(value, &storage), text));

    buffer_free(&quoted);
    buffer_free(&storage);
}

static bool inspect(const struct endpoint *endpoint, struct slice body, struct inspection *result,
                    bool *is_unsendable)
{
    struct inspection_input input = {
        .endpoint = endpoint,
        .format = BODY_JSON,
        .body = body,
        .find_header = http_find_header,
        .options = fuzz_options(),
        .seed = 7,
        .needs = UINT_MAX,
        .wants_token_ids = true,
    };
    struct problem problem = {0};
    enum inspection_status status = inspect_body(&input, result, &problem);
    INVARIANT(status == INSPECTION_OK || (status == INSPECTION_INVALID && problem.message[0]));
    *is_unsendable = strstr(problem.message, "engines cannot take") != NULL;
    return status == INSPECTION_OK;
}

static void check_key(const struct routing_key *key)
{
    INVARIANT(key->opening_count <= key->count);
    for (uint32_t i = 1; i < key->count; i++) {
        INVARIANT(key->blocks[i].text_bytes >= key->blocks[i - 1].text_bytes);
        INVARIANT(key->blocks[i].fixed_tokens >= key->blocks[i - 1].fixed_tokens);
    }
}

static void check_same_meaning(const struct endpoint *endpoint, const struct inspection *original,
                               struct slice spaced)
{
    struct inspection other;
    bool is_unsendable;
    INVARIANT(inspect(endpoint, spaced, &other, &is_unsendable));
    INVARIANT(other.key.rendering == original->key.rendering);
    INVARIANT(slice_equal(other.model, original->model));
    INVARIANT(other.streamed == original->streamed);
    INVARIANT(other.key.salt == original->key.salt);
    INVARIANT(other.key.priority == original->key.priority);
    INVARIANT(other.key.session.chat == original->key.session.chat);
    INVARIANT(buffers_equal(&other.token_ids, &original->token_ids));

    /* On an unknown path, a body with no known field is keyed by its bytes. */
    if (endpoint_knows_prompt(endpoint)) {
        INVARIANT(other.key.count == original->key.count);
        INVARIANT(other.key.opening_count == original->key.opening_count);
        for (uint32_t i = 0; i < other.key.count; i++)
            INVARIANT(other.key.blocks[i].hash == original->key.blocks[i].hash);
    }
    inspection_free(&other);
}

/* Lists, in order and byte for byte, the members that no edit names. */
static void list_untouched(struct slice object, const struct edit *edits, size_t count,
                           struct buffer *out)
{
    struct json root;
    struct json name;
    struct json value;
    INVARIANT(json_parse(object, &root, NULL) == JSON_OK && json_type(root) == JSON_OBJECT);

    for (struct json_cursor at = json_members(root); json_next_member(&at, &name, &value);) {
        bool edited = false;
        for (size_t i = 0; i < count; i++)
            edited |= json_string_is(name, edits[i].name);
        if (!edited) {
            buffer_append(out, json_text(name));
            buffer_append(out, json_text(value));
        }
    }
}

static void check_splice(const struct outline *outline, bool strict, struct random *random)
{
    static const char *const names[] = {"model", "stream", "priority", "max_tokens", "prompt"};
    static const char *const values[] = {NULL, NULL, "1", "\"other\"", "{\"a\":[null]}"};

    struct edit edits[COUNT_OF(names)];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        INVARIANT(
            slice_equal(outline_get(outline, names[i]), text_member(outline->text, names[i])));
        size_t choice = random_next(random) % (COUNT_OF(values) + 2);
        if (choice < COUNT_OF(values))
            edits[count++] = (struct edit){names[i], slice_of(values[choice])};
    }

    struct splice splice = {0};
    struct buffer edited = {0};
    size_t part_count;
    INVARIANT(splice_make(&splice, outline, edits, count));
    splice_parts(&splice, &part_count);
    splice_write(&splice, &edited);
    INVARIANT(part_count <= SPLICE_PARTS_MAX && splice.length == edited.length);
    INVARIANT(!strict || is_strict_json(buffer_slice(&edited)));
    for (size_t i = 0; i < count; i++)
        INVARIANT(slice_equal(text_member(buffer_slice(&edited), edits[i].name), edits[i].value));

    struct buffer before = {0};
    struct buffer after = {0};
    list_untouched(outline->text, edits, count, &before);
    list_untouched(buffer_slice(&edited), edits, count, &after);
    INVARIANT(buffers_equal(&before, &after));

    buffer_free(&before);
    buffer_free(&after);
    buffer_free(&edited);
    splice_free(&splice);
}

static void check_tokenize_request(const struct endpoint *endpoint, struct slice body)
{
    struct buffer request = {0};
    if (tokenize_write_request(endpoint, body, &request)) {
        struct slice text = buffer_slice(&request);
        const char *name = endpoint->is_chat ? "messages" : "prompt";

        /* `documents` goes one level deeper than it was, which may pass the bound on depth. */
        if (!text_member(body, "documents").data || body.length < 2 * (size_t)JSON_DEPTH_MAX) {
            INVARIANT(text_member(text, name).data);
            INVARIANT(!is_strict_json(body) || is_strict_json(text));
            INVARIANT(!endpoint->is_chat ||
                      slice_equal(text_member(text, name), text_member(body, name)));
        }
    }
    buffer_free(&request);
}

static void check_tokenize_reply(struct slice reply)
{
    struct buffer ids = {0};
    bool found = tokenize_read_reply(reply, &ids);
    INVARIANT(found == (ids.length > 0) && ids.length % sizeof(uint32_t) == 0);
    buffer_free(&ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice body = {(const char *)data, size};
    struct random random = {hash_bytes(body, 0)};
    bool strict = is_strict_json(body);

    struct json root;
    struct buffer spaced = {0};
    bool parsed = json_parse(body, &root, NULL) == JSON_OK;
    bool is_object = json_type(root) == JSON_OBJECT;
    INVARIANT(parsed || !strict);
    if (parsed)
        write_spaced(root, body, &spaced);
    INVARIANT(!strict || is_strict_json(buffer_slice(&spaced)));

    check_string_round_trip(slice_first(body, 256), strict && size <= 256);
    check_tokenize_reply(body);

    for (size_t i = 0; i < (is_object ? COUNT_OF(routes) : 1); i++) {
        const struct endpoint *endpoint = endpoint_find(slice_of(routes[i]));
        struct inspection inspection;
        bool is_unsendable;
        if (inspect(endpoint, body, &inspection, &is_unsendable)) {
            INVARIANT(is_object);
            check_key(&inspection.key);
            check_same_meaning(endpoint, &inspection, buffer_slice(&spaced));
            check_tokenize_request(endpoint, body);
            if (i < 2 && !inspection.is_uneditable)
                check_splice(&inspection.outline, strict, &random);
        } else {
            INVARIANT(!is_object || is_unsendable);
        }
        inspection_free(&inspection);
    }
    buffer_free(&spaced);
    return 0;
}
