#include "sim/render.h"

#include "sim/tokenizer.h"

enum {
    TOKENS_PER_ID = 16,
    VOCABULARY_SIZE = 1 << 17,
};

/* A completion request may hold several prompts, so its reply is a list. */
static void write_ids(struct buffer *out, const struct buffer *hashes, bool is_chat)
{
    buffer_append_text(out, is_chat ? "{\"token_ids\":[" : "[{\"token_ids\":[");
    const uint64_t *values = (const void *)hashes->data;
    for (size_t i = 0; i < hashes->length / sizeof *values; i++) {
        if (i > 0)
            buffer_append_byte(out, ',');
        buffer_append_unsigned(out, values[i] % VOCABULARY_SIZE);
    }
    buffer_append_text(out, is_chat ? "]}" : "]}]");
}

int sim_render(struct buffer *out, struct slice body, bool is_chat, struct problem *problem)
{
    struct json request;
    struct sim_prompt prompt = {0};
    enum json_status parsed = json_parse(body, &request, problem);
    bool tokenized = parsed == JSON_OK && sim_tokenize(request, is_chat, TOKENS_PER_ID, &prompt);
    json_done();
    if (tokenized)
        write_ids(out, &prompt.hashes, is_chat);
    buffer_free(&prompt.hashes);

    if (parsed != JSON_OK && parsed != JSON_NO_MEMORY)
        return 400;
    if (tokenized && !out->failed)
        return 200;
    buffer_free(out);
    problem_set(problem, "out of memory");
    return 503;
}
