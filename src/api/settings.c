#include "api/settings.h"

#include "api/digest.h"
#include "base/hash.h"

enum {
    /* A little more than is usual, so that a prompt near its limit is taken to fit. */
    TRUNCATION_BYTES_PER_TOKEN = 5
};

/* Settings are summed. A blank one counts as zero, since engines treat it as absent. */
static uint64_t hash_setting(size_t field, struct json value, uint64_t seed)
{
    size_t unused = 0;
    if (!value.token || is_blank(value))
        return 0;
    return hash_chain(field, digest_value(value, seed, &unused));
}

static uint64_t hash_range(const struct fields *fields, size_t first, size_t end, uint64_t seed)
{
    uint64_t sum = 0;
    for (size_t field = first; field < end; field++) {
        if (fields->values[field].token)
            sum += hash_setting(field, fields->values[field], seed);
    }
    return sum;
}

/* Each API has its own place for the effort. Templates write it into the system message. */
static struct json find_effort(const struct fields *fields)
{
    const struct json places[] = {
        fields->values[FIELD_REASONING_EFFORT],
        json_get(fields->values[FIELD_REASONING], "effort"),
        json_get(fields->values[FIELD_OUTPUT_CONFIG], "effort"),
        json_get(fields->values[FIELD_CHAT_TEMPLATE_KWARGS], "reasoning_effort"),
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        /* An effort of "none" is one more switch for thinking. */
        if (json_is_set(places[i]))
            return json_string_is(places[i], "none") ? (struct json){0} : places[i];
    }
    return (struct json){0};
}

/*
 * A template may write an argument anywhere, so the whole prompt is taken to depend on it. The
 * switches for thinking are the exception: they change only how the reply is opened, and clients
 * flip them within a conversation.
 */
static uint64_t hash_template_arguments(struct json arguments, uint64_t seed)
{
    static const struct slice left_out[] = {
        JSON_NAME("enable_thinking"),
        JSON_NAME("thinking"),
        JSON_NAME("reasoning_effort"),
    };
    size_t unused = 0;
    return digest_members_except(arguments, left_out, COUNT_OF(left_out), seed, &unused);
}

/* SGLang puts the text of the session that `id` names before the prompt. */
static uint64_t hash_continued_session(struct json parameters, uint64_t seed)
{
    if (!json_is_set(json_get(parameters, "id")))
        return 0;
    return hash_setting(FIELD_SESSION_PARAMS, parameters, seed);
}

/* By default, engines add special tokens to plain text and leave those of a chat to its template.
 */
static uint64_t hash_special_tokens(const struct fields *fields, uint64_t seed)
{
    struct json value = fields->values[FIELD_ADD_SPECIAL_TOKENS];
    bool by_default = !json_is_set(fields->values[FIELD_MESSAGES]);
    if (!json_is_set(value) || json_is_true(value) == by_default)
        return 0;
    return hash_setting(FIELD_ADD_SPECIAL_TOKENS, value, seed);
}

uint64_t settings_scope(const struct fields *fields, struct slice salt, uint64_t seed)
{
    const struct json *values = fields->values;

    /* SGLang takes a list of salts for a batch of prompts. */
    uint64_t sum = salt.length > 0 ? hash_bytes(salt, seed)
                                   : hash_setting(FIELD_CACHE_SALT, values[FIELD_CACHE_SALT], seed);
    sum += hash_range(fields, FIRST_SCOPE_FIELD, FIRST_MEDIA_SETTING_FIELD, seed);
    sum += hash_setting(FIELD_REASONING_EFFORT, find_effort(fields), seed);
    sum += hash_template_arguments(values[FIELD_CHAT_TEMPLATE_KWARGS], seed);
    sum += hash_continued_session(values[FIELD_SESSION_PARAMS], seed);
    return sum + hash_special_tokens(fields, seed);
}

uint64_t settings_truncation(const struct fields *fields, const struct endpoint *endpoint,
                             const struct key_block *whole)
{
    uint64_t limit;
    if (!json_to_unsigned(fields->values[FIELD_TRUNCATE_PROMPT_TOKENS], &limit) ||
        whole->fixed_tokens + whole->text_bytes / TRUNCATION_BYTES_PER_TOKEN <= limit)
        return 0;

    /* By default, vLLM cuts the start for a model that generates and the end for any other. */
    struct json side = fields->values[FIELD_TRUNCATION_SIDE];
    bool loses_start =
        json_is_set(side) ? json_string_is(side, "left") : endpoint->output_limit != LIMIT_NONE;
    return loses_start ? hash_chain(whole->hash, limit) : 0;
}

bool settings_go_beyond_tokens(const struct fields *fields)
{
    const struct json *values = fields->values;
    for (size_t field = FIRST_SCOPE_FIELD_BEYOND_TOKENS; field < FIRST_MEDIA_SETTING_FIELD;
         field++) {
        if (!is_blank(values[field]))
            return true;
    }
    for (size_t field = 0; field < PROMPT_FIELD_COUNT; field++) {
        if ((MEDIA_FIELDS >> field & 1) && !is_blank(values[field]))
            return true;
    }
    return json_is_set(values[FIELD_PREVIOUS_RESPONSE_ID]) ||
           json_is_set(json_get(values[FIELD_SESSION_PARAMS], "id"));
}

uint64_t settings_media(const struct fields *fields, uint64_t seed)
{
    return hash_range(fields, FIRST_MEDIA_SETTING_FIELD, FIRST_RENDERING_FIELD, seed);
}

uint64_t settings_rendering(const struct fields *fields, const struct endpoint *endpoint,
                            uint64_t seed)
{
    return hash_bytes(slice_of(endpoint->route), seed) +
           hash_range(fields, FIRST_RENDERING_FIELD, FIELD_COUNT, seed) +
           hash_range(fields, FIELD_TASK, FIELD_TASK + 1, seed);
}

/* A cache has no probabilities or hidden states, so a request for the prompt's is computed anew. */
bool settings_skip_cache(const struct fields *fields, const struct endpoint *endpoint)
{
    const struct json *values = fields->values;
    if (json_is_set(values[FIELD_PROMPT_LOGPROBS]))
        return true;
    if (json_is_true(values[FIELD_ECHO]))
        return endpoint->is_chat || json_is_set(values[FIELD_LOGPROBS]);
    if (json_is_true(values[FIELD_RETURN_LOGPROB]))
        return slice_is(json_text(values[FIELD_LOGPROB_START_LEN]), "0");

    struct json sampling = values[FIELD_SAMPLING_PARAMS];
    struct json choice = json_get(sampling, "skip_reading_prefix_cache");
    if (json_is_set(choice))
        return json_is_true(choice);
    return json_is_set(json_get(sampling, "prompt_logprobs")) ||
           json_is_set(json_get(sampling, "prompt_logprob_token_ids")) ||
           json_string_is(values[FIELD_TASK], "token_embed") ||
           json_string_is(values[FIELD_TASK], "token_classify");
}
