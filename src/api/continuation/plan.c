#include "api/continuation/plan.h"

#include "base/json_index.h"

enum {
    COMPLETION_TOKENS_DEFAULT = 16, /* In vLLM and SGLang. */
    STOPS_BYTES_MAX = 4096,
    WORD_BYTES_MAX = 32,
    OVERLAP_BYTES_MAX = 256,
};

const char *const plan_limit_names[] = {"n_predict", "max_completion_tokens", "max_tokens",
                                        "max_output_tokens"};

unsigned plan_makes(enum stream_api api)
{
    if (api == STREAM_MESSAGES)
        return MAKE_BIT(MAKE_LLAMA_CPP);
    if (api == STREAM_RESPONSES)
        return MAKE_BIT(MAKE_VLLM) | MAKE_BIT(MAKE_LLAMA_CPP);
    return api == STREAM_OTHER ? 0 : KNOWN_MAKES;
}

static bool is_one_of(struct json name, const char *const *names)
{
    for (; *names; names++) {
        if (json_string_is(name, *names))
            return true;
    }
    return false;
}

static bool is_format(struct json format)
{
    return json_says_something(format) && !json_string_is(json_get(format, "type"), "text");
}

/* An engine starts a grammar afresh, wherever the prompt ends. */
static bool sets_grammar(struct json name, struct json value)
{
    static const char *const grammars[] = {
        "structured_outputs", "structural_tag", "json_schema", "grammar", "regex", "ebnf", NULL};
    static const char *const formats[] = {"response_format", "output_format", NULL};
    static const char *const holders[] = {"text", "output_config", NULL};
    static const char *const choices[] = {"tool_choice", "function_call", NULL};
    static const char *const free_choices[] = {"auto", "none", NULL};

    if (is_one_of(name, formats))
        return is_format(value);
    if (is_one_of(name, holders))
        return is_format(json_get(value, "format"));
    if (is_one_of(name, choices))
        return !is_one_of(value, free_choices) && !is_one_of(json_get(value, "type"), free_choices);
    return is_one_of(name, grammars) || slice_starts_with(json_raw_string(name), "guided_");
}

static enum obstacle judge_member(struct json name, struct json value)
{
    static const char *const counts[] = {"n", "n_cmpl", "best_of", NULL};

    /* With these, the reply would tell of the longer prompt, or the engine would not read it. */
    static const char *const unfit[] = {"echo",
                                        "suffix",
                                        "logprobs",
                                        "prompt_logprobs",
                                        "n_probs",
                                        "stop_regex",
                                        "input_ids",
                                        "input_embeds",
                                        "prompt_embeds",
                                        "truncate_prompt_tokens",
                                        "kv_transfer_params",
                                        "session_params",
                                        "background",
                                        "previous_response_id",
                                        "thinking_token_budget",
                                        NULL};

    /* The client has not seen all that the model wrote. */
    if (json_string_is(name, "include_reasoning") || json_string_is(name, "stream_reasoning"))
        return slice_is(json_text(value), "false") ? OBSTACLE_REASONING : OBSTACLE_NONE;
    if (!json_says_something(value))
        return OBSTACLE_NONE;

    if (sets_grammar(name, value))
        return OBSTACLE_GRAMMAR;
    if ((is_one_of(name, counts) && !slice_is(json_text(value), "1")) ||
        json_string_is(name, "use_beam_search"))
        return OBSTACLE_CHOICES;
    bool is_unfit =
        is_one_of(name, unfit) || slice_starts_with(json_raw_string(name), "return_") ||
        (json_string_is(name, "include") && slice_find(json_text(value), SLICE("logprobs"))) ||
        (json_string_is(name, "truncation") && json_string_is(value, "auto"));
    return is_unfit ? OBSTACLE_PARAMETER : OBSTACLE_NONE;
}

const char *plan_prompt_name(enum stream_api api)
{
    if (api == STREAM_COMPLETION)
        return "prompt";
    return api == STREAM_RESPONSES ? "input" : "messages";
}

struct json plan_assistants_turn(struct json messages)
{
    struct json last = {0};
    struct json item;
    for (struct json_cursor at = json_items(messages); json_next_item(&at, &item);)
        last = item;
    bool is_assistants = json_string_is(json_get(last, "role"), "assistant") ||
                         json_string_is(json_get(last, "type"), "reasoning");
    return is_assistants ? last : (struct json){0};
}

struct json plan_single_prompt(struct json prompt)
{
    struct json first;
    struct json second;
    struct json_cursor at = json_items(prompt);
    bool is_single = json_next_item(&at, &first) && !json_next_item(&at, &second);
    return is_single && json_type(first) != JSON_NUMBER ? first : prompt;
}

static enum obstacle judge_completion(struct plan *plan, struct json prompt)
{
    prompt = plan_single_prompt(prompt);
    plan->has_token_prompt = json_type(json_first(prompt)) == JSON_NUMBER;
    if (plan->tokens_max == 0) {
        plan->tokens_max = plan->make == MAKE_LLAMA_CPP ? 0 : COMPLETION_TOKENS_DEFAULT;
        plan->makes = MAKE_BIT(plan->make);
    }
    return json_type(prompt) == JSON_STRING || plan->has_token_prompt ? OBSTACLE_NONE
                                                                      : OBSTACLE_CHOICES;
}

static enum obstacle judge_conversation(struct plan *plan, struct json root, struct json messages)
{
    /* A stored response would hold only its second part, and under another id. */
    bool is_response = plan->api == STREAM_RESPONSES;
    if (is_response && json_is_true(json_get(root, "store")))
        return OBSTACLE_PINNED;
    if (json_type(json_first(messages)) != JSON_OBJECT &&
        !(is_response && json_type(messages) == JSON_STRING))
        return OBSTACLE_PARAMETER;

    bool has_reasoning = plan->texts[CHANNEL_REASONING].length > 0;
    if (has_reasoning)
        plan->makes = MAKE_BIT(plan->make);

    bool continues = json_says_something(json_get(root, "continue_final_message"));
    struct json turn = plan_assistants_turn(messages);
    if (!json_is_set(turn)) {
        bool opens_turn = !slice_is(json_text(json_get(root, "add_generation_prompt")), "false");
        return opens_turn && !continues ? OBSTACLE_NONE : OBSTACLE_PARAMETER;
    }

    /* The client has begun the reply itself, and the output so far is added to that beginning. */
    bool is_begun = (continues || plan->make == MAKE_LLAMA_CPP) && !is_response &&
                    json_type(json_get(turn, "content")) == JSON_STRING;
    return is_begun && !has_reasoning ? OBSTACLE_NONE : OBSTACLE_PARAMETER;
}

static void add_stop(struct plan *plan, struct json stop)
{
    struct buffer storage = {0};
    struct slice text = json_string(stop, &storage);
    if (storage.failed || (text.length > 0 && plan->stops.length <= STOPS_BYTES_MAX &&
                           !buffer_push_slice(&plan->stops, text)))
        plan->stops.failed = true;
    buffer_free(&storage);
}

static void read_limits(struct plan *plan, struct json root)
{
    for (size_t i = 0; i < COUNT_OF(plan_limit_names) && plan->tokens_max == 0; i++) {
        uint64_t limit;
        if (json_to_unsigned(json_get(root, plan_limit_names[i]), &limit))
            plan->tokens_max = limit;
    }
    uint64_t minimum;
    if (json_to_unsigned(json_get(root, "min_tokens"), &minimum))
        plan->tokens_min = minimum;

    struct json stops = json_get(root, plan->api == STREAM_MESSAGES ? "stop_sequences" : "stop");
    struct json stop;
    add_stop(plan, stops);
    for (struct json_cursor at = json_items(stops); json_next_item(&at, &stop);)
        add_stop(plan, stop);
}

/* The length of the longest end of the text with which some stop string begins. */
static size_t measure_stop_prefix(const struct plan *plan, struct slice text)
{
    size_t longest = 0;
    for (struct slice rest = buffer_slice(&plan->stops); rest.length > 0;) {
        struct slice stop = buffer_next_slice(&rest);
        for (size_t length = MIN(stop.length - 1, text.length); length > longest; length--) {
            if (memcmp(slice_end(text) - length, stop.data, length) == 0)
                longest = length;
        }
    }
    return longest;
}

static void choose_overlap(struct plan *plan, struct json root)
{
    struct slice text = buffer_slice(&plan->texts[plan->channel]);
    size_t kept = text.length - measure_stop_prefix(plan, text);

    /*
     * While it watches for stop strings, vLLM sends text that ends inside a token. And an engine
     * that has nothing to add opens no block, which a greedy model's last word prevents.
     */
    double temperature;
    bool is_greedy =
        slice_to_double(json_text(json_get(root, "temperature")), &temperature) && temperature == 0;
    if ((plan->stops.length > 0 && plan->make == MAKE_VLLM) ||
        (is_greedy && stream_has_blocks(plan->api))) {
        size_t start = kept;
        while (start > 0 && kept - start < WORD_BYTES_MAX && !is_white_space(text.data[start - 1]))
            start--;
        kept = kept - start < WORD_BYTES_MAX ? start : kept;
    }

    while (kept > 0 && is_white_space(text.data[kept - 1]))
        kept--;
    if (text.length - kept <= OVERLAP_BYTES_MAX)
        plan->overlap_bytes = text.length - kept;
}

static enum obstacle read_texts(struct plan *plan, const struct transcript *transcript)
{
    for (enum channel channel = 0; channel < CHANNEL_COUNT; channel++) {
        struct buffer storage = {0};
        struct buffer *text = &plan->texts[channel];
        buffer_append(text, json_unescape(buffer_slice(&transcript->texts[channel]), &storage));
        bool has_failed = storage.failed || text->failed;
        buffer_free(&storage);
        if (has_failed)
            return OBSTACLE_BUDGET;
        if (text->length > 0 && !utf8_is_valid(text->data, text->length))
            return OBSTACLE_CHARACTER;
    }

    bool is_reasoning =
        plan->texts[CHANNEL_REASONING].length > 0 && plan->texts[CHANNEL_CONTENT].length == 0;
    plan->channel = is_reasoning ? CHANNEL_REASONING : CHANNEL_CONTENT;

    /* An engine writes U+FFFD for the first bytes of a character, and json_unescape for half a
     * pair. */
    return slice_ends_with(buffer_slice(&plan->texts[plan->channel]), "\xEF\xBF\xBD")
               ? OBSTACLE_CHARACTER
               : OBSTACLE_NONE;
}

static enum obstacle read_request(struct plan *plan, struct json root)
{
    struct json name;
    struct json value;
    for (struct json_cursor at = json_members(root); json_next_member(&at, &name, &value);) {
        enum obstacle obstacle = judge_member(name, value);
        if (obstacle)
            return obstacle;
    }

    read_limits(plan, root);
    if (plan->stops.failed || plan->stops.length > STOPS_BYTES_MAX)
        return OBSTACLE_PARAMETER;
    if (!plan->has_finished)
        choose_overlap(plan, root);

    struct json prompt = json_get(root, plan_prompt_name(plan->api));
    return plan->api == STREAM_COMPLETION ? judge_completion(plan, prompt)
                                          : judge_conversation(plan, root, prompt);
}

enum obstacle plan_make(struct plan *plan, const struct transcript *transcript, struct slice body,
                        enum engine_make make)
{
    *plan = (struct plan){
        .api = transcript->api,
        .make = make,
        .makes = plan_makes(transcript->api),
        .has_finished = transcript->has_finished,
        .was_cut_short = transcript->was_cut_short,
        .has_usage = transcript->has_usage,
    };
    if (transcript->obstacle)
        return transcript->obstacle;
    if (stream_has_blocks(plan->api) && !transcript->is_in_text)
        return OBSTACLE_OUTSIDE_TEXT;

    struct json root;
    enum obstacle obstacle = read_texts(plan, transcript);
    if (!obstacle)
        obstacle =
            json_parse(body, &root, NULL) == JSON_OK ? read_request(plan, root) : OBSTACLE_BUDGET;
    json_done();
    return obstacle;
}

void plan_free(struct plan *plan)
{
    for (enum channel channel = 0; channel < CHANNEL_COUNT; channel++)
        buffer_free(&plan->texts[channel]);
    buffer_free(&plan->stops);
    buffer_free(&plan->ids);
}

struct slice plan_handed_text(const struct plan *plan, enum channel channel)
{
    struct slice text = buffer_slice(&plan->texts[channel]);
    return slice_first(text, text.length - (channel == plan->channel ? plan->overlap_bytes : 0));
}

/* llama.cpp knows its models' tags, and vLLM's templates write them around finished reasoning. */
bool plan_uses_tag(const struct plan *plan)
{
    return plan_handed_text(plan, CHANNEL_REASONING).length > 0 &&
           (plan->make == MAKE_SGLANG ||
            (plan->make == MAKE_VLLM && plan->channel == CHANNEL_REASONING));
}

uint32_t plan_handed_tokens(const struct plan *plan)
{
    /* The model also wrote the tags that open and close its reasoning. */
    uint32_t reasoning = plan->tokens[CHANNEL_REASONING];
    uint32_t tags = reasoning == 0 ? 0 : plan->channel == CHANNEL_REASONING ? 1 : 2;
    return reasoning + tags + plan->tokens[CHANNEL_CONTENT];
}

bool plan_is_spent(const struct plan *plan)
{
    return plan->has_finished ||
           (plan->tokens_max > 0 && plan_handed_tokens(plan) >= plan->tokens_max);
}
