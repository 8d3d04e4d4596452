#include "sim/render.h"

#include "api/edits.h"
#include "sim/output.h"

enum {
    TOKENS_PER_ID = 16,
    VOCABULARY_SIZE = 1 << 17,
};

typedef void prompt_writer(struct buffer *out, const struct sim_prompt *prompt, enum sim_api api);

/* A completion request may hold several prompts, so its reply is a list. */
static void write_ids(struct buffer *out, const struct sim_prompt *prompt, enum sim_api api)
{
    bool is_list = api == SIM_API_COMPLETIONS;
    buffer_append_text(out, is_list ? "[{\"token_ids\":[" : "{\"token_ids\":[");
    const uint64_t *values = (const void *)prompt->hashes.data;
    for (size_t i = 0; i < prompt->hashes.length / sizeof *values; i++) {
        if (i > 0)
            buffer_append_byte(out, ',');
        buffer_append_unsigned(out, values[i] % VOCABULARY_SIZE);
    }
    buffer_append_text(out, is_list ? "]}]" : "]}");
}

static void write_count(struct buffer *out, const struct sim_prompt *prompt, enum sim_api api)
{
    (void)api;
    buffer_printf(out, "{\"input_tokens\":%u}", prompt->tokens);
}

static void write_list(struct buffer *out, const struct sim_prompt *prompt, enum sim_api api)
{
    (void)api;
    uint32_t count = sim_count_reply_tokens(buffer_slice(&prompt->text));
    count = count > 0 ? count : prompt->tokens;
    buffer_printf(out, "{\"count\":%u,\"tokens\":[", count);
    for (uint32_t i = 0; i < count; i++)
        buffer_append_text(out, i > 0 ? ",0" : "0");
    buffer_append_text(out, "]}");
}

static int describe(struct buffer *out, struct slice body, enum sim_api api, prompt_writer *write,
                    struct problem *problem)
{
    struct json request;
    struct sim_prompt prompt = {0};
    enum json_status parsed = json_parse(body, &request, problem);
    bool tokenized = parsed == JSON_OK && sim_tokenize(request, api, TOKENS_PER_ID, &prompt);
    json_done();
    if (tokenized)
        write(out, &prompt, api);
    sim_prompt_free(&prompt);

    if (parsed != JSON_OK && parsed != JSON_NO_MEMORY)
        return 400;
    if (tokenized && !out->failed)
        return 200;
    buffer_free(out);
    problem_set(problem, "out of memory");
    return 503;
}

int sim_render(struct buffer *out, struct slice body, enum sim_api api, struct problem *problem)
{
    return describe(out, body, api, write_ids, problem);
}

int sim_count_tokens(struct buffer *out, struct slice body, enum sim_api api,
                     struct problem *problem)
{
    return describe(out, body, api, write_count, problem);
}

int sim_list_tokens(struct buffer *out, struct slice body, enum sim_api api,
                    struct problem *problem)
{
    /* A chat's ids would pass for true ones with a router that looks prompts up by their ids. */
    if (!text_member(body, "prompt").data) {
        problem_set(problem, "a simulated engine tokenizes only a 'prompt'");
        return 400;
    }
    return describe(out, body, api, write_list, problem);
}
