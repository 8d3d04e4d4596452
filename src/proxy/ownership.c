/*
 * Keeps one tenant's stored objects from another. Where an engine lets the request name its object,
 * the router gives a name with the tenant's tag. Any other id is sealed on its way to the client,
 * and opened on its way back. An id with neither mark is anyone's.
 */
#include "proxy/steps.h"

#include "api/objects.h"
#include "tenants/marks.h"

#include <inttypes.h>
#include <stdlib.h>

/* The member in which vLLM and SGLang take the id of the response that they are to store. */
#define RESPONSE_ID "request_id"

/* So much of a plain reply waits for the next piece, since an id may lie across the two. */
enum {
    HELD_BYTES = SEALED_ID_BYTES_MAX + 32
};

struct sealed_id {
    struct buffer engines;
    struct buffer clients;
};

struct sealing {
    struct sealed_id followed;
    struct sealed_id created;
    bool is_in_body; /* The followed id was there, and not in the path. */
    bool awaits_id;  /* That of the created object has yet to come in the reply. */
    struct buffer held;
};

void sealing_free(struct sealing *sealing)
{
    if (!sealing)
        return;
    buffer_free(&sealing->followed.engines);
    buffer_free(&sealing->followed.clients);
    buffer_free(&sealing->created.engines);
    buffer_free(&sealing->created.clients);
    buffer_free(&sealing->held);
    free(sealing);
}

static bool create_sealing(struct request *request)
{
    if (!request->sealing)
        request->sealing = calloc(1, sizeof *request->sealing);
    return request->sealing;
}

static bool is_anothers(const struct request *request, struct slice id)
{
    struct slice tag = id_tag_find(id);
    struct id_tag own;
    return tag.data && !(request->tenant && id_tag_make(request->tenant->name, &own) &&
                         slice_is(tag, own.text));
}

static enum step deny(struct request *request, struct slice id)
{
    return request_fail(request, OUTCOME_NOT_FOUND, "no %s has the id '%.*s'",
                        object_types[request->endpoint->follows].noun,
                        SLICE_PRINT(slice_first(id, QUOTED_MODEL_BYTES_MAX)));
}

static void write_replaced(struct slice text, const char *found, const struct sealed_id *id,
                           struct buffer *out)
{
    buffer_append(out, slice_between(text.data, found));
    buffer_append(out, buffer_slice(&id->engines));
    buffer_append(out, slice_between(found + id->clients.length, slice_end(text)));
}

static enum step open_in_path(struct request *request, struct slice sealed)
{
    struct http_request *http = &request->input.http;
    const struct sealed_id *id = &request->sealing->followed;
    const char *in_target = slice_find(http->target, sealed);
    if (!in_target)
        return deny(request, sealed);

    struct buffer both = {0};
    write_replaced(http->target, in_target, id, &both);
    size_t target_length = both.length;
    write_replaced(http->path, sealed.data, id, &both);
    if (both.failed) {
        buffer_free(&both);
        return request_out_of_memory(request);
    }

    /* The HTTP request frees its copy of the path, and so the new target that comes before it. */
    free(http->path_copy);
    http->path_copy = both.data;
    http->target = slice_first(buffer_slice(&both), target_length);
    http->path = slice_after(buffer_slice(&both), target_length);
    return STEP_GO_ON;
}

static enum step open_id(struct request *request, struct slice sealed, bool is_in_body)
{
    if (!create_sealing(request))
        return request_out_of_memory(request);
    struct sealed_id *id = &request->sealing->followed;
    buffer_clear(&id->engines);
    buffer_clear(&id->clients);
    buffer_append(&id->clients, sealed);

    bool is_open =
        request->tenant && id_open(request->tenant->name, request_options(request)->tenant_secret,
                                   sealed, &id->engines);
    if (id->engines.failed || id->clients.failed)
        return request_out_of_memory(request);

    /* Without a secret a client can seal what it likes, so the contents are checked too. */
    struct slice opened = buffer_slice(&id->engines);
    if (!is_open || !object_can_be_asked_for(request->endpoint->follows, opened) ||
        is_anothers(request, opened))
        return deny(request, sealed);

    request->sealing->is_in_body = is_in_body;
    if (!is_in_body)
        return open_in_path(request, sealed);
    request->input.inspection.object_id = opened;
    return STEP_GO_ON;
}

/* The id that the client wants its response to have, or absent. */
static struct slice wanted_id(const struct request *request, struct buffer *storage)
{
    struct slice text = outline_get(&request->input.inspection.outline, RESPONSE_ID);
    if (text.length < 2 || !slice_skip(&text, "\""))
        return NO_SLICE;
    return json_unescape(slice_first(text, text.length - 1), storage);
}

static bool would_overwrite_anothers(const struct request *request)
{
    struct buffer storage = {0};
    bool would = request->endpoint->creates == OBJECT_RESPONSE &&
                 is_anothers(request, wanted_id(request, &storage));
    buffer_free(&storage);
    return would;
}

enum step ownership_check(struct request *request)
{
    const struct endpoint *endpoint = request->endpoint;
    const struct http_request *http = &request->input.http;
    if (would_overwrite_anothers(request))
        return request_fail(request, OUTCOME_INVALID, "'" RESPONSE_ID "' ends in a tenant's tag");

    struct slice in_body = request->input.inspection.object_id;
    struct slice in_path = object_id_in_path(endpoint, http->method, http->path);
    if (is_anothers(request, in_body))
        return deny(request, in_body);
    if (is_anothers(request, in_path))
        return deny(request, in_path);

    if (id_is_sealed(in_path))
        return open_id(request, in_path, false);
    bool is_sealed = endpoint->follows == OBJECT_RESPONSE && id_is_sealed(in_body);
    return is_sealed ? open_id(request, in_body, true) : STEP_GO_ON;
}

static void name_response(struct request *request, struct buffer *out)
{
    struct buffer storage = {0};
    struct buffer id = {0};
    struct id_tag tag;
    buffer_append(&id, wanted_id(request, &storage));
    if (id.length == 0)
        buffer_printf(&id, "resp_%016" PRIx64 "%016" PRIx64, random_seed(), random_seed());
    id.failed |= !id_tag_make(request->tenant->name, &tag);
    if (!id_tag_find(buffer_slice(&id)).data)
        buffer_append_text(&id, tag.text);

    json_write_string(out, buffer_slice(&id));
    out->failed |= id.failed;
    buffer_free(&storage);
    buffer_free(&id);
}

void ownership_edit_body(struct request *request, struct edits *edits)
{
    if (request->sealing && request->sealing->is_in_body)
        json_write_string(edits_compose(edits, "previous_response_id"),
                          buffer_slice(&request->sealing->followed.engines));

    /* A provider refuses members that it does not know. */
    if (request->endpoint->creates == OBJECT_RESPONSE && !request->provider)
        name_response(request, edits_compose(edits, RESPONSE_ID));
}

bool ownership_must_seal(struct request *request)
{
    enum object_kind kind = request->endpoint->creates;
    bool gets_id = object_types[kind].reply_member && !object_types[kind].is_listed_by_name &&
                   !id_tag_find(object_id_in_reply(kind, request->reply.piece.text)).data;
    if (gets_id && !request->reply.join) {
        request->reply.edited.failed |= !create_sealing(request);
        if (request->sealing)
            request->sealing->awaits_id = true;
    }
    return request->sealing;
}

static void seal_created(struct request *request, struct slice text)
{
    struct sealing *sealing = request->sealing;
    struct slice id = object_id_in_reply(request->endpoint->creates, text);
    sealing->awaits_id = !id.data;
    if (id_tag_find(id).data || !object_can_be_asked_for(request->endpoint->creates, id) ||
        id.length == 0)
        return;
    buffer_append(&sealing->created.engines, id);
    id_seal(request->tenant->name, request_options(request)->tenant_secret, id,
            &sealing->created.clients);
}

static bool is_id_boundary(char byte)
{
    return byte == '"' || byte == '/';
}

/* The id that `text` begins with, as a whole string or a whole segment of a URL; or NULL. */
static const struct sealed_id *find_id(const struct sealing *sealing, struct slice text)
{
    const struct sealed_id *ids[] = {&sealing->created, &sealing->followed};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        struct slice id = buffer_slice(&ids[i]->engines);
        if (id.length > 0 && text.length > id.length && is_id_boundary(text.data[id.length]) &&
            slice_equal(slice_first(text, id.length), id))
            return ids[i];
    }
    return NULL;
}

void ownership_seal_reply(struct request *request, struct slice piece)
{
    struct reply *reply = &request->reply;
    struct sealing *sealing = request->sealing;
    buffer_append(&sealing->held, piece);
    struct slice text = buffer_slice(&sealing->held);
    if (sealing->awaits_id)
        seal_created(request, text);

    size_t held = reply->events || reply->piece.last ? 0 : MIN(text.length, HELD_BYTES);
    struct buffer out = {.failed = sealing->held.failed || sealing->created.engines.failed ||
                                   sealing->created.clients.failed};
    size_t copied = 0;
    size_t at = 0;
    while (at < text.length - held) {
        const struct sealed_id *id =
            is_id_boundary(text.data[at++]) ? find_id(sealing, slice_after(text, at)) : NULL;
        if (!id)
            continue;
        buffer_append(&out, slice_between(text.data + copied, text.data + at));
        buffer_append(&out, buffer_slice(&id->clients));
        copied = at += id->engines.length;
    }
    buffer_append(&out, slice_between(text.data + copied, text.data + at));
    buffer_consume(&sealing->held, at);
    readers_replace_piece(request, out);
}
