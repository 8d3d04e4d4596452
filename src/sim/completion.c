#include "sim/completion.h"

#include "base/clock.h"
#include "base/random.h"
#include "sim/tokenizer.h"

#include <inttypes.h>

/* One for each token. A longer reply says it again. */
static const char *const words[] = {
    "Simulated", " reply:", " no", " model", " wrote", " this", " text. ",
};

static bool read_limit(struct sim_completion *completion, struct json request,
                       struct problem *problem)
{
    struct json limit = json_get(request, "max_completion_tokens");
    if (!json_is_set(limit))
        limit = json_get(request, "max_tokens");
    completion->is_limited = json_is_set(limit);

    uint64_t tokens = COUNT_OF(words);
    if (completion->is_limited && (!json_to_unsigned(limit, &tokens) || tokens == 0))
        return problem_set(problem, "max_tokens must be a whole number, and at least 1");
    completion->job.output_tokens = (uint32_t)MIN(tokens, UINT32_MAX);
    return true;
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

static int read_request(struct sim_completion *completion, struct json request,
                        uint32_t block_tokens, struct problem *problem)
{
    struct json model = json_get(request, "model");
    if (json_is_set(model) && !json_string_is(model, SIM_MODEL)) {
        problem_set(problem, "this simulated engine serves only the model '" SIM_MODEL "'");
        return 404;
    }
    if (!read_limit(completion, request, problem))
        return 400;

    struct sim_prompt prompt;
    bool tokenized = sim_tokenize(request, completion->is_chat, block_tokens, &prompt);
    completion->hashes = prompt.hashes;
    if (!tokenized) {
        problem_set(problem, "out of memory");
        return 503;
    }
    if (prompt.tokens == 0) {
        problem_set(problem, "'%s' is missing or empty",
                    completion->is_chat ? "messages" : "prompt");
        return 400;
    }

    completion->job.prompt_tokens = prompt.tokens;
    completion->job.hashes = (const void *)prompt.hashes.data;
    completion->job.hash_count = (uint32_t)(prompt.hashes.length / sizeof(uint64_t));
    completion->id = random_seed();
    completion->created_unix_s = (uint64_t)clock_unix_s();
    completion->is_streamed = json_is_true(json_get(request, "stream"));
    completion->streams_usage =
        json_is_true(json_get(json_get(request, "stream_options"), "include_usage"));
    read_transfer(completion, request);
    return 200;
}

int sim_completion_read(struct sim_completion *completion, struct slice body, uint32_t block_tokens,
                        struct problem *problem)
{
    struct json request;
    enum json_status parsed = json_parse(body, &request, problem);
    int status = parsed == JSON_NO_MEMORY ? 503 : 400;
    if (parsed == JSON_OK)
        status = read_request(completion, request, block_tokens, problem);
    json_done();
    return status;
}

static bool is_finished(const struct sim_completion *completion)
{
    return completion->job.generated_tokens == completion->job.output_tokens;
}

/* Leaves the object open, for `choices` to follow. */
static void begin_object(struct buffer *out, const struct sim_completion *completion)
{
    const char *object = "text_completion";
    if (completion->is_chat)
        object = completion->is_streamed ? "chat.completion.chunk" : "chat.completion";
    buffer_printf(out,
                  "{\"id\":\"%s-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%" PRIu64
                  ",\"model\":\"" SIM_MODEL "\",",
                  completion->is_chat ? "chatcmpl" : "cmpl", completion->id, object,
                  completion->created_unix_s);
}

/* With the text of the tokens from `first` to the newest. */
static void write_choices(struct buffer *out, const struct sim_completion *completion,
                          uint32_t first)
{
    buffer_append_text(out, "\"choices\":[{\"index\":0,");
    if (completion->is_chat)
        buffer_append_text(out, completion->is_streamed
                                    ? "\"delta\":{\"content\":\""
                                    : "\"message\":{\"role\":\"assistant\",\"content\":\"");
    else
        buffer_append_text(out, "\"text\":\"");

    for (uint32_t i = first; i < completion->job.generated_tokens; i++)
        buffer_append_text(out, words[i % COUNT_OF(words)]);

    const char *reason = completion->is_limited ? "\"length\"" : "\"stop\"";
    buffer_printf(out, "\"%s,\"finish_reason\":%s}]", completion->is_chat ? "}" : "",
                  is_finished(completion) ? reason : "null");
}

static void write_usage(struct buffer *out, const struct sim_job *job)
{
    /* vLLM counts what it pulled as cached, so a decode engine's figure says nothing of reuse. */
    uint32_t cached_tokens = job->is_prefilled_elsewhere ? job->prompt_tokens : job->cached_tokens;
    buffer_printf(out,
                  ",\"usage\":{\"prompt_tokens\":%" PRIu32 ",\"completion_tokens\":%" PRIu32
                  ",\"total_tokens\":%" PRIu32
                  ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRIu32 "}}",
                  job->prompt_tokens, job->generated_tokens,
                  job->prompt_tokens + job->generated_tokens, cached_tokens);
}

/* Nothing is really pulled, so the blocks and the address are only there for their shape. */
static void write_transfer(struct buffer *out, const struct sim_job *job)
{
    buffer_append_text(out, ",\"kv_transfer_params\":{\"do_remote_prefill\":true,"
                            "\"do_remote_decode\":false,\"remote_block_ids\":[");
    for (uint32_t i = 0; i < job->claim.blocks; i++)
        buffer_printf(out, "%s%" PRIu32, i > 0 ? "," : "", i);
    buffer_append_text(out, "],\"remote_engine_id\":\"simulated\",\"remote_host\":\"127.0.0.1\","
                            "\"remote_port\":0,\"tp_size\":1}");
}

/* vLLM gives a chat's role in an event of its own, which it sends along with the first token. */
static void write_role_event(struct buffer *out, const struct sim_completion *completion)
{
    buffer_append_text(out, "data: ");
    begin_object(out, completion);
    buffer_append_text(out, "\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\","
                            "\"content\":\"\"},\"finish_reason\":null}]}\n\n");
}

void sim_completion_write_events(struct buffer *out, const struct sim_completion *completion)
{
    bool is_first = completion->job.generated_tokens == 1;
    if (is_first && completion->is_chat)
        write_role_event(out, completion);

    buffer_append_text(out, "data: ");
    begin_object(out, completion);
    if (is_first)
        buffer_printf(out, "\"simulated_wait_seconds\":%.6f,", completion->wait_s);
    write_choices(out, completion, completion->job.generated_tokens - 1);
    buffer_append_text(out, "}\n\n");
    if (!is_finished(completion))
        return;

    if (completion->streams_usage) {
        buffer_append_text(out, "data: ");
        begin_object(out, completion);
        buffer_append_text(out, "\"choices\":[]");
        write_usage(out, &completion->job);
        buffer_append_text(out, "}\n\n");
    }
    buffer_append_text(out, "data: [DONE]\n\n");
}

void sim_completion_write_whole(struct buffer *out, const struct sim_completion *completion)
{
    begin_object(out, completion);
    write_choices(out, completion, 0);
    write_usage(out, &completion->job);
    if (completion->is_decoded_elsewhere)
        write_transfer(out, &completion->job);
    buffer_append_byte(out, '}');
}
