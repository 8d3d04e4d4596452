#include "discovery/kubernetes/reader.h"

#include "discovery/kubernetes/client.h"

enum {
    TOKEN_BYTES_MAX = 4096
};

static enum kube_read malformed(struct problem *problem, const char *cause)
{
    problem_set(problem, "%s", cause);
    return KUBE_READ_MALFORMED;
}

/* Versions and continuations are opaque, and go back to the server as they came. */
static bool keep_token(struct buffer *token, struct json value)
{
    struct buffer storage = {0};
    struct slice text = json_string(value, &storage);
    bool fits = text.length <= TOKEN_BYTES_MAX && !storage.failed;
    buffer_clear(token);
    buffer_append(token, fits ? text : NO_SLICE);
    buffer_free(&storage);
    return fits && !token->failed;
}

static bool keep_version(struct kube_reader *reader, struct json holder)
{
    struct json version = json_get(json_get(holder, "metadata"), "resourceVersion");
    return keep_token(&reader->version, version) && reader->version.length > 0;
}

static void take_object(struct kube_reader *reader, struct json json, bool is_deleted)
{
    struct kube_object object;
    if (!kube_object_read(json, reader->kind, reader->options, &object))
        return;
    object.serves &= !is_deleted;
    reader->seen(reader->owner, &object);
}

enum kube_read kube_read_page(struct kube_reader *reader, struct slice page,
                              struct problem *problem)
{
    struct json root;
    json_parse(page, &root, NULL);

    /* Whatever else answers with 200 must not be taken for an empty fleet. */
    struct json items = json_get(root, "items");
    bool is_list =
        (json_type(items) == JSON_ARRAY || json_type(items) == JSON_NULL) &&
        keep_version(reader, root) &&
        keep_token(&reader->continuation, json_get(json_get(root, "metadata"), "continue"));

    struct json item;
    for (struct json_cursor at = json_items(items); is_list && json_next_item(&at, &item);)
        take_object(reader, item, false);
    json_done();
    return is_list ? KUBE_READ_OK : malformed(problem, "the reply is not a Kubernetes list");
}

static enum kube_read read_event(struct kube_reader *reader, struct slice line,
                                 struct problem *problem)
{
    if (slice_trim(line).length == 0)
        return KUBE_READ_OK;

    struct json root;
    json_parse(line, &root, NULL);
    struct json type = json_get(root, "type");
    struct json object = json_get(root, "object");
    if (json_string_is(type, "ERROR")) {
        uint64_t code;
        bool has_code = json_to_unsigned(json_get(object, "code"), &code) && code < 1000;
        reader->status = has_code ? (int)code : 500;
        kube_explain_refusal(reader->status, json_text(object), problem);
        return KUBE_READ_REFUSED;
    }

    bool is_deleted = json_string_is(type, "DELETED");
    bool has_object =
        is_deleted || json_string_is(type, "ADDED") || json_string_is(type, "MODIFIED");
    if (!(has_object || json_string_is(type, "BOOKMARK")) || !keep_version(reader, object))
        return malformed(problem, "a line of the watch is not a Kubernetes event");

    reader->events++;
    if (has_object)
        take_object(reader, object, is_deleted);
    return KUBE_READ_OK;
}

enum kube_read kube_read_events(struct kube_reader *reader, struct slice bytes,
                                struct problem *problem)
{
    struct buffer *line = &reader->unfinished;
    enum kube_read result = KUBE_READ_OK;
    while (result == KUBE_READ_OK && bytes.length > 0) {
        struct slice piece = slice_cut(&bytes, '\n');
        if (line->length + piece.length > KUBE_EVENT_BYTES_MAX)
            return malformed(problem, "an event is larger than 8 MiB");
        buffer_append(line, piece);
        if (line->failed)
            return malformed(problem, "out of memory");
        if (!bytes.data)
            break;

        result = read_event(reader, buffer_slice(line), problem);
        json_done();
        buffer_free(line);
    }
    return result;
}

void kube_reader_free(struct kube_reader *reader)
{
    buffer_free(&reader->version);
    buffer_free(&reader->continuation);
    buffer_free(&reader->unfinished);
}
