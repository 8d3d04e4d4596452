#include "proxy/coordinator.h"

#include "base/hash.h"
#include "base/json.h"
#include "fleet/fleet.h"
#include "placement/feed.h"

enum {
    LOOKUP_TOKENS_MAX = 1000000,
    SERVERS_MAX = 256
};

/* A cache server that holds the first result, and how many more it holds without a break. */
struct run {
    uint64_t server;
    uint32_t results;
};

/* Appends the path of the model's weights as a JSON string, if the engine's card gives one. */
static bool write_root(struct buffer *out, struct engine *engine, const struct model *model)
{
    struct buffer card = {0};
    struct json parsed = {0};
    if (fleet_write_base_card(engine, model, &card))
        json_parse(buffer_slice(&card), &parsed, NULL);

    struct json root = json_get(parsed, "root");
    bool has_root = json_raw_string(root).length > 0;
    if (has_root)
        buffer_append(out, json_text(root));
    json_done();
    buffer_free(&card);
    return has_root;
}

/* LMCache files chunks under the path that vLLM loaded, whatever name or adapter is served. */
static void write_model_name(struct buffer *out, const struct pool *pool, struct slice model)
{
    for (size_t i = 0; pool && i < pool->count; i++) {
        if (write_root(out, pool->targets[i]->engine, pool->model))
            return;
    }
    json_write_string(out, model);
}

void coordinator_write_lookup(struct buffer *out, const struct options *options,
                              const struct pool *pool, struct slice model,
                              const struct token_prompt *prompt)
{
    buffer_append_text(out, "{\"model_name\":");
    write_model_name(out, pool, model);
    buffer_printf(out, ",\"world_size\":%d,\"cache_salt\":", (int)options->lmcache_world_size);
    json_write_string(out, prompt->salt);
    buffer_append_text(out, ",\"token_ids\":[");
    for (size_t i = 0; i < MIN(prompt->count, LOOKUP_TOKENS_MAX); i++) {
        if (i > 0)
            buffer_append_byte(out, ',');
        buffer_append_unsigned(out, prompt->ids[i]);
    }
    buffer_append_text(out, "]}");
}

static void extend_runs(struct json result, uint32_t position, struct run *runs, size_t *count)
{
    struct json placement;
    struct json_cursor placements = json_items(json_get(result, "placements"));
    while (json_next_item(&placements, &placement)) {
        uint64_t server = cache_server_id(json_raw_string(json_get(placement, "instance_id")));
        size_t run = 0;
        while (run < *count && runs[run].server != server)
            run++;

        if (run == *count && position == 0 && run < SERVERS_MAX)
            runs[(*count)++] = (struct run){server, 0};
        if (run < *count && runs[run].results == position)
            runs[run].results++;
    }
}

/* A chunk of one rank has a result for object group 0, and then one for each other group. */
static bool repeats_chunk(struct json result)
{
    uint64_t group;
    return json_to_unsigned(json_get(json_get(result, "key"), "object_group_id"), &group) &&
           group > 0;
}

static void credit(const struct fleet_view *view, uint64_t server, uint32_t tokens,
                   struct buffer *matches)
{
    size_t before = matches->length;
    for (size_t i = 0; i < view->everyone.count; i++) {
        struct exact_match match = {target_holder(view->everyone.targets[i]), tokens,
                                    "lmcache_coordinator"};
        if (view->everyone.targets[i]->engine->feed.cache_server == server)
            BUFFER_PUSH(matches, match);
    }

    struct exact_match unbound = {.tokens = tokens};
    if (matches->length == before)
        BUFFER_PUSH(matches, unbound);
}

bool coordinator_read_lookup(struct slice reply, const struct options *options,
                             const struct fleet_view *view, struct buffer *matches)
{
    struct json root;
    json_parse(reply, &root, NULL);
    struct json results = json_get(root, "results");
    bool understood = json_type(results) == JSON_ARRAY;

    struct run runs[SERVERS_MAX];
    size_t count = 0;
    uint32_t positions = 0;
    struct json result;
    for (struct json_cursor at = json_items(results); json_next_item(&at, &result);) {
        positions += positions == 0 || !repeats_chunk(result);
        extend_runs(result, positions - 1, runs, &count);
    }
    json_done();

    /* There is one position for each chunk and rank, and a chunk is of use only on every rank. */
    for (size_t i = 0; i < count; i++) {
        int64_t chunks = runs[i].results / options->lmcache_world_size;
        int64_t tokens = MIN(chunks * options->lmcache_chunk_tokens, LOOKUP_TOKENS_MAX);
        if (tokens > 0)
            credit(view, runs[i].server, (uint32_t)tokens, matches);
    }
    return understood;
}
