/*
 * production-stack's selector goes to the server as it is. vllm-project/router has one for each
 * role, so the server is given the terms that narrow both, and the rest are matched here.
 */
#include "discovery/kubernetes/query.h"

#include "base/log.h"

#include <ctype.h>
#include <stdio.h>

/* Walks KEY=VALUE terms, which may be separate words or be joined by commas. */
struct terms {
    const struct strings *words;
    size_t next_word;
    struct slice rest;

    struct slice key;
    struct slice value; /* Absent if the term has no `=`. */
};

static bool next_term(struct terms *terms)
{
    do {
        if (!terms->rest.data && terms->next_word == terms->words->count)
            return false;
        if (!terms->rest.data)
            terms->rest = slice_of(terms->words->items[terms->next_word++]);
        terms->value = slice_trim(slice_cut(&terms->rest, ','));
    } while (terms->value.length == 0);

    terms->key = slice_cut(&terms->value, '=');
    slice_skip(&terms->value, "="); /* kubectl takes == too. */
    return true;
}

/* The value of the last term with this key, which overrides earlier ones. Absent if none has it. */
static struct slice find_value(const struct strings *selector, struct slice key)
{
    struct slice value = NO_SLICE;
    for (struct terms term = {.words = selector}; next_term(&term);) {
        if (slice_equal(term.key, key))
            value = term.value;
    }
    return value;
}

static bool is_overridden(const struct terms *term)
{
    return find_value(term->words, term->key).data != term->value.data;
}

static bool has_terms(const struct strings *selector)
{
    return next_term(&(struct terms){.words = selector});
}

bool kube_is_name(struct slice text, size_t length_max)
{
    return text.length > 0 && text.length <= length_max &&
           slice_has_only(text, islower, "0123456789-.") && isalnum((unsigned char)text.data[0]);
}

static bool check_terms(const char *flag, const struct strings *selector, struct problem *problem)
{
    for (struct terms term = {.words = selector}; next_term(&term);) {
        if (term.key.length == 0 || !term.value.data ||
            !slice_has_only(term.key, isalnum, "-_./") ||
            !slice_has_only(term.value, isalnum, "-_."))
            return problem_set(problem,
                               "%s: '%.*s%s%.*s' is not KEY=VALUE, with a label's letters, digits "
                               "and -_.",
                               flag, SLICE_PRINT(term.key), term.value.data ? "=" : "",
                               SLICE_PRINT(term.value));
    }
    return true;
}

/* Appends a selector that whatever matches `one` or `other` also matches. */
static void write_either(struct buffer *out, const struct strings *one, const struct strings *other)
{
    for (struct terms term = {.words = one}; next_term(&term);) {
        struct slice second = find_value(other, term.key);
        if (!second.data || is_overridden(&term))
            continue;
        const char *comma = out->length > 0 ? "," : "";
        if (slice_equal(term.value, second))
            buffer_printf(out, "%s%.*s=%.*s", comma, SLICE_PRINT(term.key), SLICE_PRINT(second));
        else
            buffer_printf(out, "%s%.*s in (%.*s,%.*s)", comma, SLICE_PRINT(term.key),
                          SLICE_PRINT(term.value), SLICE_PRINT(second));
    }
}

static bool read_selectors(struct buffer *out, const struct options *options,
                           struct problem *problem)
{
    const struct strings *whole = &options->selector;
    const struct strings *prefill = &options->prefill_selector;
    const struct strings *decode = &options->decode_selector;
    if (!check_terms("--selector", whole, problem) ||
        !check_terms("--prefill-selector", prefill, problem) ||
        !check_terms("--decode-selector", decode, problem))
        return false;

    bool has_roles = has_terms(prefill) || has_terms(decode);
    if (!options->split) {
        write_either(out, whole, whole);
        return has_terms(whole) || problem_set(problem, "--service-discovery needs --selector");
    }
    write_either(out, has_terms(prefill) ? prefill : decode, has_terms(decode) ? decode : prefill);
    return has_roles || problem_set(problem, "--service-discovery for a split fleet needs "
                                             "--prefill-selector or --decode-selector");
}

bool kube_is_wanted(const struct options *options)
{
    return options->watches_pods || slice_is(slice_of(options->service_discovery), "k8s");
}

bool kube_query_read(struct kube_query *query, const struct options *options,
                     struct problem *problem)
{
    bool is_stack = options->uses_k8s_flags;
    struct slice namespace =
        slice_trim(slice_of(is_stack ? options->k8s_namespace : options->pod_namespace));
    if ((is_stack || namespace.length > 0) && !kube_is_name(namespace, KUBE_NAMESPACE_BYTES_MAX))
        return problem_set(problem, "%s: '%.*s' is not the name of a namespace",
                           is_stack ? "--k8s-namespace" : "--service-discovery-namespace",
                           SLICE_PRINT(slice_first(namespace, 200)));

    snprintf(query->namespace, sizeof query->namespace, "%.*s", SLICE_PRINT(namespace));
    query->port = (uint16_t)(is_stack ? options->k8s_port : options->pod_port);
    bool by_service = is_stack && strcmp(options->k8s_kind, "service-name") == 0;
    query->kind = by_service ? DISCOVERED_SERVICES : DISCOVERED_PODS;
    if (is_stack)
        buffer_append(&query->selector, slice_trim(slice_of(options->k8s_selector)));
    else if (!read_selectors(&query->selector, options, problem))
        return false;
    return !query->selector.failed || problem_set(problem, "out of memory");
}

void kube_query_warn(const struct options *options)
{
    if (options->split && has_terms(&options->selector))
        log_warning("--selector has no effect on a split fleet");
    if (!options->split &&
        (has_terms(&options->prefill_selector) || has_terms(&options->decode_selector)))
        log_warning("--prefill-selector and --decode-selector have no effect on a fleet that is "
                    "not split");
}

static bool matches(const struct strings *selector, struct json labels)
{
    for (struct terms term = {.words = selector}; next_term(&term);) {
        struct json value;
        json_pick(labels, &term.key, 1, &value);
        bool agrees =
            json_type(value) == JSON_STRING && slice_equal(json_raw_string(value), term.value);
        if (!agrees && !is_overridden(&term))
            return false;
    }
    return has_terms(selector);
}

static bool has_model_label(const struct strings *wanted, struct json labels)
{
    for (size_t i = 0; i < wanted->count; i++) {
        if (json_string_is(json_get(labels, "model"), wanted->items[i]))
            return true;
    }
    return false;
}

bool kube_read_roles(const struct options *options, struct json labels, unsigned *roles)
{
    bool is_stack = options->uses_k8s_flags;
    if (!options->split) {
        *roles = 1U << ROLE_WHOLE;
        return is_stack || matches(&options->selector, labels);
    }

    bool prefills = is_stack ? has_model_label(&options->prefill_labels, labels)
                             : matches(&options->prefill_selector, labels);
    bool decodes = is_stack ? has_model_label(&options->decode_labels, labels)
                            : matches(&options->decode_selector, labels);
    *roles = 1U << (prefills ? ROLE_PREFILL : ROLE_DECODE);
    return prefills || decodes;
}
