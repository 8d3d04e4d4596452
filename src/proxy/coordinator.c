#include "proxy/coordinator.h"

#include "base/hash.h"
#include "base/json.h"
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

void coordinator_write_lookup(struct buffer *out, const struct options *options, struct slice model,
                              const struct token_prompt *prompt)
{
    buffer_append_text(out, "{\"model_name\":");
    json_write_string(out, model);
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
    uint32_t position = 0;
    struct json result;
    for (struct json_cursor at = json_items(results); json_next_item(&at, &result); position++)
        extend_runs(result, position, runs, &count);
    json_done();

    /* There is one result for each chunk and rank, and a chunk is of use only on every rank. */
    for (size_t i = 0; i < count; i++) {
        int64_t chunks = runs[i].results / options->lmcache_world_size;
        int64_t tokens = MIN(chunks * options->lmcache_chunk_tokens, LOOKUP_TOKENS_MAX);
        if (tokens > 0)
            credit(view, runs[i].server, (uint32_t)tokens, matches);
    }
    return understood;
}
