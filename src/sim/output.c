#include "sim/output.h"

#include "base/hash.h"

/* Each word is one token. Only the first has a capital letter, which marks where a reply starts. */
static const char *const opening[] = {
    "Simulated", " reply:", " no", " model", " wrote", " this", " text.",
};
static const char *const vocabulary[] = {
    " batch", " block",  " cache",  " chunk", " decode", " engine", " fleet", " layer",
    " model", " prefix", " prompt", " queue", " rank",   " route",  " step",  " token",
};

/* A place in the endless reply to some prompt. */
struct position {
    uint64_t seed;
    uint64_t word;
    size_t byte; /* Within the word. */
};

static struct slice take_word(struct position *at)
{
    uint64_t choice = hash_scramble(at->seed + at->word) % COUNT_OF(vocabulary);
    const char *word = at->word < COUNT_OF(opening) ? opening[at->word] : vocabulary[choice];
    struct slice rest = slice_of(word + at->byte);
    at->word++;
    at->byte = 0;
    return rest;
}

/* Moves past `said`, and returns false if the reply does not begin with that text. */
static bool skip_said(struct position *at, struct slice said)
{
    while (said.length > 0) {
        struct slice word = take_word(at);
        size_t common = MIN(word.length, said.length);
        if (memcmp(word.data, said.data, common) != 0)
            return false;
        if (common < word.length)
            *at = (struct position){at->seed, at->word - 1, common};
        said = slice_after(said, common);
    }
    return true;
}

/* Sets `said_bytes` only if the prompt ends with the beginning of its reply. */
static struct position find_position(struct slice prompt, size_t *said_bytes)
{
    const char *start = memrchr(prompt.data, opening[0][0], prompt.length);
    if (start) {
        struct position at = {hash_bytes(slice_between(prompt.data, start), 0)};
        if (skip_said(&at, slice_between(start, slice_end(prompt)))) {
            *said_bytes = (size_t)(slice_end(prompt) - start);
            return at;
        }
    }
    return (struct position){hash_bytes(prompt, 0)};
}

struct sim_said sim_find_said(struct slice prompt)
{
    struct sim_said said = {0};
    said.tokens = (uint32_t)find_position(prompt, &said.bytes).word;
    return said;
}

uint32_t sim_count_reply_tokens(struct slice text)
{
    struct slice first = slice_of(opening[0]);
    if (!slice_equal(slice_first(text, first.length), slice_first(first, text.length)))
        return 0;
    uint32_t words = 0;
    for (; text.data; words++)
        slice_cut(&text, ' ');
    return words;
}

/* Finds the earliest stop string that ends within the last `new_bytes` of the text. */
static struct slice find_stop(struct slice text, size_t new_bytes,
                              const struct sim_output_rules *rules)
{
    struct slice earliest = NO_SLICE;
    for (const struct slice *stop = rules->stops; stop < rules->stops + rules->stop_count; stop++) {
        size_t reach = MIN(new_bytes + stop->length - 1, text.length);
        const char *found = slice_find(slice_after(text, text.length - reach), *stop);
        if (found && (!earliest.data || found < earliest.data))
            earliest = (struct slice){found, stop->length};
    }
    return earliest;
}

/* Adds one token, and notes whether it ends the reply. */
static void add_token(struct sim_output *output, struct position *at,
                      const struct sim_output_rules *rules)
{
    bool may_end = output->tokens++ >= rules->tokens_min;
    if (may_end && !rules->ignores_end && at->word >= COUNT_OF(opening) && at->byte == 0) {
        output->ending = SIM_ENDING_NATURAL; /* A real model spends a token on this too. */
        return;
    }

    struct slice word = take_word(at);
    buffer_append(&output->text, word);
    if (may_end)
        output->stop = find_stop(buffer_slice(&output->text), word.length, rules);
    if (output->stop.data)
        output->ending = SIM_ENDING_STOP_STRING;
}

bool sim_output_make(struct sim_output *output, struct slice prompt,
                     const struct sim_output_rules *rules)
{
    *output = (struct sim_output){.ending = SIM_ENDING_LIMIT};
    struct position at = find_position(prompt, &(size_t){0});

    /* Like vLLM, hold back as much text as could be the beginning of a stop string. */
    size_t held_bytes = 0;
    for (size_t i = 0; i < rules->stop_count; i++)
        held_bytes = MAX(held_bytes, rules->stops[i].length - 1);

    for (bool is_last = false; !is_last;) {
        add_token(output, &at, rules);
        is_last = output->ending != SIM_ENDING_LIMIT || output->tokens == rules->tokens_max;

        uint32_t sent = (uint32_t)output->text.length;
        if (output->stop.data)
            sent = (uint32_t)(output->stop.data - output->text.data);
        else if (!is_last)
            sent -= (uint32_t)MIN(held_bytes, sent);
        BUFFER_PUSH(&output->sent_lengths, sent);
    }
    return !output->text.failed && !output->sent_lengths.failed;
}

struct slice sim_output_text(const struct sim_output *output, uint32_t first, uint32_t end)
{
    const uint32_t *lengths = (const void *)output->sent_lengths.data;
    struct slice sent = slice_first(buffer_slice(&output->text), lengths[end - 1]);
    return slice_after(sent, first > 0 ? lengths[first - 1] : 0);
}

void sim_output_free(struct sim_output *output)
{
    buffer_free(&output->text);
    buffer_free(&output->sent_lengths);
}
