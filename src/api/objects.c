#include "api/objects.h"

#include "base/hash.h"

#include <ctype.h>

enum {
    ID_BYTES_MAX = 256
};

const struct object_type object_types[OBJECT_KIND_COUNT] = {
    [OBJECT_RESPONSE] = {"stored response", "\"id\":", "/v1/responses", ""},
    [OBJECT_VIDEO] = {"video", "\"id\":", "/v1/videos", "", .shows_failure_as_error = true},
    [OBJECT_MESH] = {"mesh", "\"id\":", "/v1/meshes", ""},
    [OBJECT_IMAGE] = {"image", "\"id\":", "/v1/images", "/content"},
    [OBJECT_ROLLOUT] = {"session", "\"session_id\":", "/v1/realtime/sessions", "/status"},
    [OBJECT_VOICE] = {"voice", "\"name\":", "/v1/audio/voices", .is_listed_by_name = true},
    [OBJECT_SESSION] = {"session", .naming_member = "session_id"},
    [OBJECT_ACTION_SESSION] = {"session"},
};

struct slice object_id_in_path(const struct endpoint *endpoint, struct slice method,
                               struct slice path)
{
    if (endpoint->kind != ROUTE_FOLLOWS_OBJECT)
        return NO_SLICE;

    /* An id that a client chose may hold slashes. */
    struct slice rest = endpoint_parameter(endpoint, path);
    if (!object_types[endpoint->follows].path_ending)
        return rest;

    /* A POST to a single word, such as "compact", is an operation and names no object. */
    struct slice id = slice_cut(&rest, '/');
    return rest.data || !slice_is(method, "POST") ? id : NO_SLICE;
}

static struct json find_voice(struct json root)
{
    struct json voice = json_get(root, "voice");
    if (json_type(voice) == JSON_OBJECT)
        return json_get(voice, "id");
    return json_is_set(voice) ? voice : json_get(root, "speaker");
}

struct json object_id_in_json(const struct endpoint *endpoint, struct json root,
                              const struct fields *fields)
{
    struct json input = fields->values[FIELD_INPUT];
    switch (endpoint->follows) {
    case OBJECT_RESPONSE:
        return fields->values[FIELD_PREVIOUS_RESPONSE_ID];
    case OBJECT_VOICE:
        return find_voice(root);
    case OBJECT_SESSION:
        /* In inference a plain `session_id` is only a hint, which any engine accepts. */
        return endpoint->kind == ROUTE_INFERENCE
                   ? json_get(fields->values[FIELD_SESSION_PARAMS], "id")
                   : fields->values[FIELD_SESSION_ID];
    case OBJECT_ACTION_SESSION:
        return json_is_set(input) ? json_get(json_get(input, "observation"), "session_id")
                                  : fields->values[FIELD_SESSION_ID];
    default:
        return (struct json){0};
    }
}

bool object_id_is_form_part(const struct endpoint *endpoint, struct slice part_name)
{
    return endpoint->creates == OBJECT_VOICE && slice_is(part_name, "name");
}

static struct slice string_after(struct slice text, struct slice member)
{
    const char *found = slice_find(text, member);
    if (!found)
        return NO_SLICE;

    struct slice rest = slice_trim(slice_between(found + member.length, slice_end(text)));
    if (!slice_skip(&rest, "\""))
        return NO_SLICE;
    struct slice value = slice_cut(&rest, '"');
    return rest.data ? value : NO_SLICE;
}

struct slice object_id_in_reply(enum object_kind kind, struct slice text)
{
    return string_after(text, slice_of(object_types[kind].reply_member));
}

struct slice object_model_in_reply(struct slice text)
{
    return text.length > 0 ? string_after(text, SLICE("\"model\":")) : NO_SLICE;
}

uint64_t object_hash(enum object_kind kind, struct slice id)
{
    if (!object_types[kind].is_listed_by_name)
        return hash_bytes(id, kind);

    char lowered[ID_BYTES_MAX];
    size_t length = MIN(id.length, sizeof lowered);
    for (size_t i = 0; i < length; i++)
        lowered[i] = (char)tolower((unsigned char)id.data[i]);
    return hash_bytes((struct slice){lowered, length}, kind);
}

bool object_can_be_asked_for(enum object_kind kind, struct slice id)
{
    const struct object_type *type = &object_types[kind];
    if (!type->path || id.length > ID_BYTES_MAX)
        return false;
    return type->is_listed_by_name || (slice_has_only(slice_first(id, 1), isalnum, "_-") &&
                                       slice_has_only(id, isalnum, "_-.:"));
}

void object_write_question(enum object_kind kind, struct slice id, struct buffer *path)
{
    const struct object_type *type = &object_types[kind];
    buffer_append_text(path, type->path);
    if (!type->is_listed_by_name)
        buffer_printf(path, "/%.*s%s", SLICE_PRINT(id), type->path_ending);
    buffer_append_byte(path, '\0');
}

/* The items are names, or objects that have one. */
static bool lists_name(struct json list, struct slice name)
{
    struct buffer storage = {0};
    struct json item;
    bool found = false;
    for (struct json_cursor at = json_items(list); !found && json_next_item(&at, &item);) {
        struct json value = json_type(item) == JSON_OBJECT ? json_get(item, "name") : item;
        found = slice_equal_caseless(json_string(value, &storage), name);
    }
    buffer_free(&storage);
    return found;
}

static enum object_answer read_voices(struct slice body, struct slice name)
{
    struct json root;
    json_parse(body, &root, NULL);

    enum object_answer answer = OBJECT_NOT_HELD;
    if (lists_name(json_get(root, "uploaded_voices"), name))
        answer = OBJECT_HELD;
    else if (lists_name(json_get(root, "voices"), name))
        answer = OBJECT_BUILT_IN;
    json_done();
    return answer;
}

enum object_answer object_read_answer(enum object_kind kind, struct slice id, int status,
                                      struct slice body)
{
    const struct object_type *type = &object_types[kind];
    if (status == 200)
        return type->is_listed_by_name ? read_voices(body, id) : OBJECT_HELD;
    if (status == 408 || status == 429)
        return OBJECT_UNANSWERED;
    if (status >= 500)
        return type->shows_failure_as_error ? OBJECT_MAYBE_HELD : OBJECT_UNANSWERED;

    /* For example, a closed session gives 410, and an image that was moved to a bucket 400. */
    bool is_about_object = status == 400 || status > 405;
    return is_about_object && !type->is_listed_by_name ? OBJECT_MAYBE_HELD : OBJECT_NOT_HELD;
}
