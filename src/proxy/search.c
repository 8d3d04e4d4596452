#include "proxy/search.h"

#include "api/objects.h"
#include "proxy/clients.h"
#include "proxy/fanout.h"

#include <stdlib.h>

struct search {
    struct request *request;
    search_done *done;
    enum object_kind kind;
    struct slice id;
    struct buffer path;
    struct buffer model;
    struct fanout *fanout;
    struct search_result result; /* Holds a reference to its holder. */
    bool was_denied;
};

static void set_holder(struct search *search, struct engine *engine)
{
    if (search->result.holder)
        engine_release(search->result.holder);
    search->result.holder = engine ? engine_retain(engine) : NULL;
}

static enum object_answer read_answer(const struct search *search, const struct http_fetched *reply)
{
    if (reply->status != 0)
        return object_read_answer(search->kind, search->id, reply->status, reply->body);

    /* Where nothing listens, the process has gone, and its objects with it. */
    return reply->failure == CALL_FAILURE_REFUSED ? OBJECT_NOT_HELD : OBJECT_UNANSWERED;
}

static bool on_heard(void *owner, struct engine *engine, const char *path,
                     const struct http_fetched *reply)
{
    (void)path;
    struct search *search = owner;
    struct search_result *result = &search->result;
    enum object_answer answer = read_answer(search, reply);

    if (!result->is_confirmed && (answer == OBJECT_HELD || answer == OBJECT_MAYBE_HELD))
        set_holder(search, engine);
    if (!result->is_confirmed && answer == OBJECT_HELD && search->request->route.seeks_response) {
        buffer_append(&search->model, object_model_in_reply(reply->body));
        result->model = buffer_slice(&search->model);
    }
    result->is_confirmed |= answer == OBJECT_HELD;
    result->is_everywhere = answer == OBJECT_BUILT_IN;
    result->is_in_doubt |= answer == OBJECT_UNANSWERED;
    search->was_denied |= answer == OBJECT_NOT_HELD;

    /* Requests for a name need not crowd onto one engine until another is known to lack it. */
    bool may_be_everywhere = object_types[search->kind].is_listed_by_name && !search->was_denied;
    return !result->is_everywhere && (!result->is_confirmed || may_be_everywhere);
}

static void on_finished(void *owner)
{
    struct search *search = owner;
    struct search_result result = search->result;
    if (object_types[search->kind].is_listed_by_name && !search->was_denied && !result.is_in_doubt)
        result.is_everywhere = true;
    search->done(search->request, result);
}

struct search *search_create(struct request *request, struct slice id, search_done *done)
{
    struct search *search = malloc(sizeof *search);
    if (!search)
        return NULL;
    *search = (struct search){request, done, request->endpoint->follows, id};
    object_write_question(search->kind, id, &search->path);

    const struct options *options = request_options(request);
    struct buffer headers = {0};
    client_write_credential(options, &request->input.http, &headers);
    struct fanout_plan plan = {
        .headers = buffer_slice(&headers),
        .discards_replies = !object_types[search->kind].is_listed_by_name,
        .timeout_s = options->health_timeout_s,
        .heard = on_heard,
        .finished = on_finished,
        .owner = search,
    };
    if (!headers.failed && !search->path.failed)
        search->fanout = fanout_create(&request->proxy->pool, &plan);
    buffer_free(&headers);

    if (search->fanout)
        return search;
    search_destroy(search);
    return NULL;
}

void search_destroy(struct search *search)
{
    if (!search)
        return;
    fanout_destroy(search->fanout);
    set_holder(search, NULL);
    buffer_free(&search->path);
    buffer_free(&search->model);
    free(search);
}

bool search_ask(struct search *search, struct engine *engine)
{
    return fanout_ask(search->fanout, engine, "GET", search->path.data);
}
