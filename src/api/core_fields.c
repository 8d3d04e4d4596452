#include "api/core_fields.h"

#include <ctype.h>

#define INTEGER_MAX_DIGITS "18446744073709551615"
#define INTEGER_MIN_DIGITS "9223372036854775808"

/* What becomes of the strings in a member. */
enum strings {
    STRINGS_AS_SENT,
    STRINGS_AS_INTEGERS, /* The front end takes "12" for 12. */
    STRINGS_IN_GRAMMAR,  /* The front end compiles them first, and refuses what it cannot. */
};

/* clang-format off */
#define CORE_MEMBERS(X) \
    X("stop", STRINGS_AS_SENT) \
    X("stop_sequences", STRINGS_AS_SENT) \
    X("bad_words", STRINGS_AS_SENT) \
    X("cache_salt", STRINGS_AS_SENT) \
    X("request_id", STRINGS_AS_SENT) \
    X("session_id", STRINGS_AS_SENT) \
    X("vllm_xargs", STRINGS_AS_SENT) \
    X("kv_transfer_params", STRINGS_AS_SENT) \
    X("ec_transfer_params", STRINGS_AS_SENT) \
    X("chat_template_kwargs", STRINGS_AS_SENT) \
    X("reasoning_parser_kwargs", STRINGS_AS_SENT) \
    X("thinking_token_budget", STRINGS_AS_INTEGERS) \
    X("repetition_detection", STRINGS_AS_INTEGERS) \
    X("structured_outputs", STRINGS_IN_GRAMMAR) \
    X("response_format", STRINGS_IN_GRAMMAR) \
    X("output_config", STRINGS_IN_GRAMMAR)

#define AS_NAME(name, strings) JSON_NAME(name),
#define AS_STRINGS(name, strings) strings,
/* clang-format on */

static const struct slice member_names[] = {CORE_MEMBERS(AS_NAME)};
static const enum strings member_strings[] = {CORE_MEMBERS(AS_STRINGS)};

static const char lone_surrogate[] =
    "a lone surrogate (an escape from \\ud800 to \\udfff without its other half)";
static const char wide_integer[] = "an integer of more than 64 bits";

static bool is_wide_integer(struct json number)
{
    struct slice digits = json_text(number);
    struct slice limit =
        slice_skip(&digits, "-") ? SLICE(INTEGER_MIN_DIGITS) : SLICE(INTEGER_MAX_DIGITS);
    bool is_beyond = digits.length == limit.length ? slice_compare(digits, limit) > 0
                                                   : digits.length > limit.length;
    return is_beyond && slice_has_only(digits, isdigit, "");
}

/* Describes the first thing in `value` that cannot reach the core, or returns NULL. */
static const char *find_fault(struct json value, enum strings strings)
{
    const char *fault = NULL;
    struct json name;
    struct json inner;

    switch (json_type(value)) {
    case JSON_STRING:
        if (strings == STRINGS_AS_INTEGERS)
            return json_raw_string(value).length >= strlen(INTEGER_MAX_DIGITS) ? wide_integer
                                                                               : NULL;
        return strings == STRINGS_AS_SENT && json_has_lone_surrogate(value) ? lone_surrogate : NULL;
    case JSON_NUMBER:
        return is_wide_integer(value) ? wide_integer : NULL;
    case JSON_ARRAY:
        for (struct json_cursor at = json_items(value); !fault && json_next_item(&at, &inner);)
            fault = find_fault(inner, strings);
        return fault;
    case JSON_OBJECT:
        for (struct json_cursor at = json_members(value);
             !fault && json_next_member(&at, &name, &inner);) {
            bool has_bad_name = strings == STRINGS_AS_SENT && json_has_lone_surrogate(name);
            fault = has_bad_name ? lone_surrogate : find_fault(inner, strings);
        }
        return fault;
    default:
        return NULL;
    }
}

static bool check(const char *name, struct json value, enum strings strings,
                  struct problem *problem)
{
    const char *fault = value.token ? find_fault(value, strings) : NULL;
    if (fault)
        problem_set(problem, "'%s' holds %s, which engines cannot take there", name, fault);
    return !fault;
}

/* A part may be in a list of parts, in a message, or in a message of a batch of chats. */
static bool check_media_ids(struct json list, struct problem *problem)
{
    static const struct slice uuid = JSON_NAME("uuid");
    struct json item;
    struct json name;
    struct json value;
    for (struct json_cursor items = json_items(list); json_next_item(&items, &item);) {
        if (json_type(item) == JSON_ARRAY && !check_media_ids(item, problem))
            return false;

        for (struct json_cursor at = json_members(item); json_next_member(&at, &name, &value);) {
            if (json_type(value) == JSON_ARRAY) {
                if (!check_media_ids(value, problem))
                    return false;
            } else if (json_match(name, &uuid, 1) == 0 &&
                       !check("uuid", value, STRINGS_AS_SENT, problem)) {
                return false;
            }
        }
    }
    return true;
}

/* The schemas of tools become a grammar when the request demands a call. */
static bool demands_tool_call(struct json choice)
{
    struct json type = json_type(choice) == JSON_OBJECT ? json_get(choice, "type") : choice;
    return json_is_set(type) && !json_string_is(type, "auto") && !json_string_is(type, "none");
}

/* Members that go to the core only in part, or only in some requests. */
static bool check_others(const struct json *values, struct problem *problem)
{
    if (demands_tool_call(values[FIELD_TOOL_CHOICE]) &&
        !check("tools", values[FIELD_TOOLS], STRINGS_IN_GRAMMAR, problem))
        return false;

    /* A chat's documents count among the arguments of its template. */
    if (values[FIELD_MESSAGES].token &&
        !check("documents", values[FIELD_DOCUMENTS], STRINGS_AS_SENT, problem))
        return false;

    return check("text", values[FIELD_TEXT], STRINGS_IN_GRAMMAR, problem) &&
           check("thinking", json_get(values[FIELD_THINKING], "budget_tokens"), STRINGS_AS_INTEGERS,
                 problem) &&
           check("features", json_get(values[FIELD_FEATURES], "mm_hashes"), STRINGS_AS_SENT,
                 problem);
}

bool core_fields_check(struct json root, const struct fields *fields, bool may_have_media,
                       struct problem *problem)
{
    struct json members[COUNT_OF(member_names)];
    json_pick(root, member_names, COUNT_OF(member_names), members);
    for (size_t i = 0; i < COUNT_OF(member_names); i++) {
        if (members[i].token &&
            !check(member_names[i].data, members[i], member_strings[i], problem))
            return false;
    }

    const struct json *values = fields->values;
    if (!check_others(values, problem))
        return false;
    return !may_have_media || (check_media_ids(values[FIELD_MESSAGES], problem) &&
                               check_media_ids(values[FIELD_INPUT], problem) &&
                               check_media_ids(values[FIELD_CONTENT_PARTS], problem));
}
