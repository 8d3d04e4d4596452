/*
 * OpenAI's embeddings. A vector has unit length and depends only on its input, but it carries no
 * meaning. The engine computes all the inputs of a request as one prompt.
 */
#include "sim/apis/formats.h"

#include "base/random.h"

#include <inttypes.h>
#include <math.h>
#include <openssl/evp.h>

enum {
    DIMENSIONS_DEFAULT = 64,
    DIMENSIONS_MAX = 4096,
    INPUTS_MAX = 2048,
};

static void add_input(struct buffer *seeds, struct json input)
{
    struct buffer storage = {0};
    bool is_text = json_type(input) == JSON_STRING;
    uint64_t seed = hash_bytes(is_text ? json_string(input, &storage) : json_text(input), 0);
    BUFFER_PUSH(seeds, seed);
    seeds->failed |= storage.failed;
    buffer_free(&storage);
}

bool sim_embeddings_read(struct sim_completion *completion, struct json request,
                         struct problem *problem)
{
    struct json wanted = json_get(request, "dimensions");
    uint64_t dimensions = DIMENSIONS_DEFAULT;
    if (json_is_set(wanted) &&
        (!json_to_unsigned(wanted, &dimensions) || dimensions == 0 || dimensions > DIMENSIONS_MAX))
        return problem_set(problem, "dimensions must be from 1 to %d", DIMENSIONS_MAX);
    completion->embeddings.dimensions = (uint32_t)dimensions;
    completion->embeddings.is_base64 =
        json_string_is(json_get(request, "encoding_format"), "base64");

    /* A list of numbers is the token ids of one input. */
    struct buffer *seeds = &completion->embeddings.seeds;
    struct json input = json_get(request, "input");
    struct json item;
    struct json_cursor at = json_items(input);
    if (!json_next_item(&at, &item) || json_type(item) == JSON_NUMBER) {
        add_input(seeds, input);
        return true;
    }

    size_t count = 0;
    for (at = json_items(input); json_next_item(&at, &item);) {
        if (++count > INPUTS_MAX)
            return problem_set(problem, "'input' may have at most %d items", INPUTS_MAX);
        add_input(seeds, item);
    }
    return true;
}

static void make_vector(float *vector, uint32_t dimensions, uint64_t seed)
{
    struct random random = {seed};
    float sum_of_squares = 0;
    for (uint32_t i = 0; i < dimensions; i++) {
        vector[i] = (float)(random_fraction(&random) - 0.5);
        sum_of_squares += vector[i] * vector[i];
    }
    for (uint32_t i = 0; i < dimensions; i++)
        vector[i] /= sqrtf(sum_of_squares);
}

static void write_vector(struct buffer *out, const struct sim_completion *completion, uint64_t seed)
{
    uint32_t dimensions = completion->embeddings.dimensions;
    float vector[DIMENSIONS_MAX];
    make_vector(vector, dimensions, seed);

    if (completion->embeddings.is_base64) {
        unsigned char text[4 * howmany(sizeof vector, 3) + 1];
        EVP_EncodeBlock(text, (const void *)vector, (int)(dimensions * sizeof *vector));
        buffer_printf(out, "\"%s\"", text);
        return;
    }
    for (uint32_t i = 0; i < dimensions; i++)
        buffer_printf(out, "%c%.9g", i == 0 ? '[' : ',', (double)vector[i]);
    buffer_append_byte(out, ']');
}

static void write_whole(struct buffer *out, const struct sim_completion *completion)
{
    buffer_printf(out,
                  "{\"id\":\"embd-%016" PRIx64 "\",\"object\":\"list\",\"created\":%" PRIu64
                  ",\"model\":\"" SIM_MODEL "\",\"data\":[",
                  completion->id, completion->created_unix_s);

    const uint64_t *seeds = (const void *)completion->embeddings.seeds.data;
    for (size_t i = 0; i < completion->embeddings.seeds.length / sizeof *seeds; i++) {
        buffer_printf(
            out, "%s{\"index\":%zu,\"object\":\"embedding\",\"embedding\":", i > 0 ? "," : "", i);
        write_vector(out, completion, seeds[i]);
        buffer_append_byte(out, '}');
    }

    uint32_t tokens = completion->job.prompt_tokens;
    buffer_printf(out,
                  "],\"usage\":{\"prompt_tokens\":%u,\"total_tokens\":%u,\"completion_tokens\":0,"
                  "\"prompt_tokens_details\":null}}",
                  tokens, tokens);
}

const struct sim_format sim_embeddings_format = {.write_whole = write_whole};
