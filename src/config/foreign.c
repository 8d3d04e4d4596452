/* What the replaced routers take and kvroute does not act on: a notice for each, or a refusal. */
#include "config/spec.h"

#include "config/document.h"

#include <stdlib.h>

static bool refuse(enum option option, const char *value, const char *lack, struct problem *problem)
{
    return problem_set(problem, "--%s%s%s asks for what kvroute lacks: %s",
                       option_specs[option].flag, value ? " " : "", value ? value : "", lack);
}

/* A file may spell out that something is off, with `false`, "" or an empty list. */
static bool is_asked_for(const struct options *options, enum option option)
{
    const struct option_kind *kind = option_specs[option].kind;
    const void *field = option_field(options, option);
    if (!options->given[option])
        return false;
    if (kind == &option_kind_toggle)
        return *(const bool *)field;
    if (kind == &option_kind_text)
        return **(char *const *)field != '\0';
    if (kind == &option_kind_list || kind == &option_kind_words)
        return ((const struct strings *)field)->count > 0;
    return true;
}

static bool check_gates(const struct options *options, struct problem *problem)
{
    for (size_t i = 0; i < options->feature_gates.count; i++) {
        struct slice state = slice_of(options->feature_gates.items[i]);
        if (slice_is(slice_trim(slice_cut(&state, '=')), "SemanticCache") && state.data &&
            slice_is_caseless(slice_trim(state), "true"))
            return refuse(OPTION_feature_gates, "SemanticCache", "The semantic cache.", problem);
    }
    return true;
}

static bool names_validators(struct slice rest)
{
    slice_skip(&rest, "\xef\xbb\xbf");
    while (rest.length > 0) {
        struct slice line = slice_trim(slice_cut(&rest, '\n'));
        slice_skip(&line, "export ");
        if (slice_is(slice_trim(slice_cut(&line, '=')), "API_KEY_VALIDATION_URLS"))
            return true;
    }
    return false;
}

/* vllm-project/router loads .env. Ignoring key validators there would leave the router open. */
static bool check_dotenv(const struct options *options, struct problem *problem)
{
    if (options->dialect != DIALECT_VLLM_ROUTER || options->validation_urls.count > 0 ||
        options->client_keys.count > 0 || options->client_keys_path || options->tenants_path)
        return true;

    struct buffer text = {0};
    struct problem unused;
    bool has_guard =
        document_read_file(".env", &text, &unused) && names_validators(buffer_slice(&text));
    buffer_free(&text);
    return !has_guard ||
           problem_set(problem, "API_KEY_VALIDATION_URLS is in .env, which kvroute does not read, "
                                "so no key would be checked; move it to the environment");
}

bool options_check_foreign(struct options *options, struct problem *problem)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        const struct option_spec *spec = &option_specs[option];
        if (spec->is_lacking && is_asked_for(options, option))
            return refuse(option, NULL, spec->help, problem);
        if (spec->is_idle && is_asked_for(options, option))
            options_notice(options, "--%s has no effect. %s", spec->flag, spec->help);
    }
    if (slice_is(slice_of(getenv("VLLM_ROUTER_STAGES")), "1"))
        options_notice(options, "VLLM_ROUTER_STAGES has no effect. Traces hold a request's times.");
    return check_dotenv(options, problem) && check_gates(options, problem);
}
