#include "sim/completion.h"

#include "base/clock.h"
#include "base/random.h"
#include "sim/apis/formats.h"

enum {
    COMPLETION_TOKENS_DEFAULT = 16, /* As in vLLM. */
    OUTPUT_TOKENS_MAX = 1 << 20,    /* This bounds the memory of a reply, which is made at once. */
    STOPS_MAX = 64,
};

struct stops {
    struct slice strings[STOPS_MAX];
    struct buffer storage[STOPS_MAX];
    size_t count;
};

static int out_of_memory(struct problem *problem)
{
    problem_set(problem, "out of memory");
    return 503;
}

static const char *limit_name(enum sim_api api, struct json request)
{
    if (api == SIM_API_RESPONSES)
        return "max_output_tokens";
    bool has_new_name = json_is_set(json_get(request, "max_completion_tokens"));
    return has_new_name ? "max_completion_tokens" : "max_tokens";
}

static bool read_lengths(const struct sim_completion *completion, struct json request,
                         uint32_t context_tokens, struct sim_output_rules *rules,
                         struct problem *problem)
{
    enum sim_api api = completion->api;
    const char *name = limit_name(api, request);
    struct json limit = json_get(request, name);
    uint64_t most = api == SIM_API_COMPLETIONS
                        ? COMPLETION_TOKENS_DEFAULT
                        : context_tokens - MIN(completion->prompt.tokens, context_tokens - 1);
    bool needs_limit = json_is_set(limit) || api == SIM_API_MESSAGES;
    if (needs_limit && (!json_to_unsigned(limit, &most) || most == 0))
        return problem_set(problem, "%s must be a whole number, and at least 1", name);

    struct json minimum = json_get(request, "min_tokens");
    uint64_t least = 0;
    if (json_is_set(minimum) && (!json_to_unsigned(minimum, &least) || least > most))
        return problem_set(problem, "min_tokens must be a whole number, and at most %s", name);

    /* A load generator sets a limit to choose a reply's length, but an agent sets a huge one. */
    bool is_plain_chat = api == SIM_API_CHAT && !json_is_set(json_get(request, "tools"));
    rules->ignores_end = api == SIM_API_COMPLETIONS || (is_plain_chat && json_is_set(limit)) ||
                         json_is_true(json_get(request, "ignore_eos"));
    rules->tokens_max = (uint32_t)MIN(most, OUTPUT_TOKENS_MAX);
    rules->tokens_min = (uint32_t)MIN(least, OUTPUT_TOKENS_MAX);
    return true;
}

static bool add_stop(struct stops *stops, struct json string, struct problem *problem)
{
    if (stops->count == STOPS_MAX || json_raw_string(string).length == 0)
        return problem_set(problem, "give at most %d stop strings, and no empty one", STOPS_MAX);
    struct slice text = json_string(string, &stops->storage[stops->count]);
    stops->strings[stops->count++] = text;
    return text.length > 0 || problem_set(problem, "out of memory");
}

static bool read_stops(struct stops *stops, struct json value, struct problem *problem)
{
    if (json_type(value) == JSON_STRING)
        return add_stop(stops, value, problem);

    struct json item;
    for (struct json_cursor at = json_items(value); json_next_item(&at, &item);) {
        if (!add_stop(stops, item, problem))
            return false;
    }
    return true;
}

static int make_output(struct sim_completion *completion, struct json request,
                       uint32_t context_tokens, struct problem *problem)
{
    const char *stop_name = completion->api == SIM_API_MESSAGES ? "stop_sequences" : "stop";
    struct stops stops = {0};
    struct sim_output_rules rules = {.stops = stops.strings};
    int status = 400;
    if (read_lengths(completion, request, context_tokens, &rules, problem) &&
        read_stops(&stops, json_get(request, stop_name), problem)) {
        rules.stop_count = stops.count;
        bool made =
            sim_output_make(&completion->output, buffer_slice(&completion->prompt.text), &rules);
        status = made ? 200 : out_of_memory(problem);
    }

    for (size_t i = 0; i < stops.count; i++)
        buffer_free(&stops.storage[i]);
    completion->job.output_tokens = completion->output.tokens;
    return status;
}

/* NIXL's pull flow. With no blocks to pull, a decode engine has to prefill for itself. */
static void read_transfer(struct sim_completion *completion, struct json request)
{
    struct json parameters = json_get(request, "kv_transfer_params");
    completion->is_decoded_elsewhere = json_is_true(json_get(parameters, "do_remote_decode"));
    completion->job.is_prefilled_elsewhere =
        json_is_true(json_get(parameters, "do_remote_prefill")) &&
        json_is_set(json_get(parameters, "remote_block_ids"));
}

/* Returns the status with which a vLLM under its default settings would refuse, or else 200. */
static int find_refusal(enum sim_api api, struct json request, struct problem *problem)
{
    struct json model = json_get(request, "model");
    if (json_is_set(model) && !json_string_is(model, SIM_MODEL)) {
        problem_set(problem, "this simulated engine serves only the model '" SIM_MODEL "'");
        return 404;
    }
    if (api == SIM_API_RESPONSES && json_is_set(json_get(request, "previous_response_id"))) {
        problem_set(problem, "a simulated engine stores no responses; send the whole conversation");
        return 404;
    }
    if (api == SIM_API_RESPONSES && json_is_true(json_get(request, "background"))) {
        problem_set(problem,
                    "a simulated engine stores no responses, so it has no background mode");
        return 400;
    }

    struct json opens_message = json_get(request, "add_generation_prompt");
    if (api == SIM_API_CHAT && json_is_true(json_get(request, "continue_final_message")) &&
        (!json_is_set(opens_message) || json_is_true(opens_message))) {
        problem_set(problem, "continue_final_message needs add_generation_prompt to be false");
        return 400;
    }
    return 200;
}

static int read_request(struct sim_completion *completion, struct json request,
                        const struct sim_settings *settings, struct problem *problem)
{
    int status = find_refusal(completion->api, request, problem);
    if (status != 200)
        return status;

    struct sim_prompt *prompt = &completion->prompt;
    if (!sim_tokenize(request, completion->api, settings->block_tokens, prompt))
        return out_of_memory(problem);
    if (prompt->tokens == 0) {
        problem_set(problem, "'%s' is missing or empty", sim_prompt_member(completion->api));
        return 400;
    }

    completion->job.prompt_tokens = prompt->tokens;
    completion->job.hashes = (const void *)prompt->hashes.data;
    completion->job.hash_count = (uint32_t)(prompt->hashes.length / sizeof(uint64_t));
    completion->block_tokens = settings->block_tokens;
    completion->id = random_seed();
    completion->created_unix_s = (uint64_t)clock_unix_s();

    if (completion->api == SIM_API_EMBEDDINGS) {
        completion->job.output_tokens = 1; /* The job ends with its prefill. */
        if (!sim_embeddings_read(completion, request, problem))
            return 400;
        return completion->embeddings.seeds.failed ? out_of_memory(problem) : 200;
    }

    completion->is_streamed = json_is_true(json_get(request, "stream"));
    completion->streams_usage =
        json_is_true(json_get(json_get(request, "stream_options"), "include_usage"));
    read_transfer(completion, request);
    return make_output(completion, request, sim_context_tokens(settings), problem);
}

int sim_completion_read(struct sim_completion *completion, struct slice body,
                        const struct sim_settings *settings, struct problem *problem)
{
    struct json request;
    enum json_status parsed = json_parse(body, &request, problem);
    int status = parsed == JSON_NO_MEMORY ? 503 : 400;
    if (parsed == JSON_OK)
        status = read_request(completion, request, settings, problem);
    json_done();
    buffer_free(&completion->prompt.text);
    return status;
}

void sim_completion_free(struct sim_completion *completion)
{
    sim_prompt_free(&completion->prompt);
    sim_output_free(&completion->output);
    buffer_free(&completion->embeddings.seeds);
}

/* vLLM counts what it pulled as cached, so a decode engine's figure says nothing of reuse. */
uint32_t sim_completion_cached_tokens(const struct sim_completion *completion)
{
    const struct sim_job *job = &completion->job;
    return job->is_prefilled_elsewhere ? job->prompt_tokens : job->cached_tokens;
}

uint32_t sim_completion_stored_tokens(const struct sim_completion *completion)
{
    uint32_t in_whole_blocks = completion->job.hash_count * completion->block_tokens;
    return in_whole_blocks - MIN(sim_completion_cached_tokens(completion), in_whole_blocks);
}
