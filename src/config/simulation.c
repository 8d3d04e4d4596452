#include "config/simulation.h"

#include "config/document.h"
#include "config/spec.h"

static const struct option_spec specs[] = {
#define AS_SPEC(...) OPTION_SPEC(struct simulation_options, __VA_ARGS__)
    SIMULATION_OPTIONS(AS_SPEC)
#undef AS_SPEC
};
/* Where each group of rows ends. */
#define AS_COUNT(...) +1 /* NOLINT(bugprone-macro-parentheses) */
enum {
    STUDY_END = 0 STUDY_OPTIONS(AS_COUNT),
    REPLAY_END = STUDY_END REPLAY_OPTIONS(AS_COUNT),
    MODEL_END = REPLAY_END MODEL_OPTIONS(AS_COUNT),
    SERVER_END = MODEL_END SERVER_OPTIONS(AS_COUNT),
    DEMO_END = SERVER_END DEMO_OPTIONS(AS_COUNT),
};

const struct option_table simulation_flags = {specs, MODEL_END};
const struct option_table plan_flags = {specs + STUDY_END, MODEL_END - STUDY_END};
const struct option_table engines_flags = {specs + REPLAY_END, SERVER_END - REPLAY_END};
const struct option_table demo_flags = {specs + SERVER_END, DEMO_END - SERVER_END};
const struct option_table calibration_flags = {specs + DEMO_END, COUNT_OF(specs) - DEMO_END};

static const struct {
    const char *commands;
    size_t first;
    size_t end;
} groups[] = {
    {"kvroute simulate", 0, STUDY_END},
    {"kvroute simulate and plan", STUDY_END, REPLAY_END},
    {"kvroute simulate, plan and engines", REPLAY_END, MODEL_END},
    {"kvroute engines", MODEL_END, SERVER_END},
    {"kvroute demo", SERVER_END, DEMO_END},
    {"kvroute calibrate", DEMO_END, COUNT_OF(specs)},
};

/* Leaves in `argument` what follows an equals sign. */
static const struct option_spec *find_spec(const struct option_table *table, struct slice *argument)
{
    struct slice name = slice_cut(argument, '=');
    if (!slice_skip(&name, "--"))
        return NULL;
    for (size_t i = 0; i < table->count; i++) {
        if (slice_is(name, table->specs[i].flag))
            return &table->specs[i];
    }
    return NULL;
}

/* NULL if no command has that flag. */
static const char *commands_with(struct slice flag)
{
    for (size_t group = 0; group < COUNT_OF(groups); group++) {
        for (size_t i = groups[group].first; i < groups[group].end; i++) {
            if (slice_is(flag, specs[i].flag))
                return groups[group].commands;
        }
    }
    return NULL;
}

/* The router's own message would suggest only the router's flags. */
static bool check_spelling(const struct option_table *table, struct slice argument,
                           struct problem *problem)
{
    enum option option;
    struct slice name = slice_cut(&argument, '=');
    if (!slice_skip(&name, "--") || option_find_flag(name, &option, problem))
        return true;
    if (commands_with(name))
        return problem_set(problem, "--%.*s is only for %s", SLICE_PRINT(name),
                           commands_with(name));
    for (size_t i = 0; i < table->count; i++) {
        struct slice flag = slice_of(table->specs[i].flag);
        if (slice_equal(slice_first(flag, name.length), name) ||
            option_name_distance(name, flag) <= name.length / 4)
            return problem_set(problem, "unknown flag --%.*s; did you mean --%s?",
                               SLICE_PRINT(name), table->specs[i].flag);
    }
    return false;
}

/* A repeated number overrides the first. A repeated name is refused, as one would be ignored. */
static bool check_repetition(const struct option_spec *spec, bool *was_given,
                             struct problem *problem)
{
    bool is_repeated = *was_given;
    *was_given = true;
    if (is_repeated && spec->kind == &option_kind_list)
        return problem_set(problem, "--%s is repeated; give one list, separated by commas",
                           spec->flag);
    if (is_repeated && (spec->kind == &option_kind_text || spec->kind == &option_kind_choice))
        return problem_set(problem, "--%s is repeated, but a run takes only one", spec->flag);
    return true;
}

static bool read_profile_member(const struct node *member, struct simulation_options *options,
                                const bool *given, struct problem *problem)
{
    /* The first of the model's flags is the one that names the profile. */
    for (size_t i = REPLAY_END + 1; i < MODEL_END; i++) {
        if (strcmp(member->key, specs[i].flag) != 0)
            continue;
        if (member->kind != NODE_TEXT)
            return problem_set(problem, "%s needs one value", member->key);
        return given[i] || option_parse(&specs[i], slice_of(member->text), options, problem);
    }
    return problem_set(problem, "'%s' is not a flag of the engine model, such as prefill-rate",
                       member->key);
}

static bool read_profile(struct simulation_options *options, const bool *given,
                         struct problem *problem)
{
    const char *path = options->profile_path;
    struct document document = {0};
    bool good = document_load(&document, path, problem) &&
                (document.root->kind == NODE_MAP ||
                 problem_set(problem,
                             "%s is not a profile, which has lines such as "
                             "'prefill-rate: 12000'",
                             path));
    for (const struct node *member = good ? document.root->first : NULL; member && good;
         member = member->next)
        good = read_profile_member(member, options, given, problem) ||
               problem_locate(problem, path, member->line);
    document_free(&document);
    return good;
}

bool simulation_options_read(const struct option_table *table, struct simulation_options *options,
                             struct options *router, int count, const char *const *arguments,
                             struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        if (specs[i].initial &&
            !option_parse(&specs[i], slice_of(specs[i].initial), options, problem))
            return false;
    }

    bool given[COUNT_OF(specs)] = {0};
    int start = 0; /* Where the router's flags that are not yet read begin. */
    for (int next = 0; next < count;) {
        struct slice value = slice_of(arguments[next++]);
        const struct option_spec *spec = find_spec(table, &value);
        if (!spec && !check_spelling(table, slice_of(arguments[next - 1]), problem))
            return false;
        if (!spec)
            continue;
        if (!options_read_arguments(router, next - 1 - start, arguments + start, problem))
            return false;

        if (!value.data && spec->kind->arity == TAKES_NOTHING)
            value = SLICE("true");
        if (!value.data && next < count && !slice_starts_with(slice_of(arguments[next]), "--"))
            value = slice_of(arguments[next++]);
        if (!value.data)
            return problem_set(problem, "--%s needs a value", spec->flag);
        if (!check_repetition(spec, &given[spec - specs], problem) ||
            !option_parse(spec, value, options, problem))
            return false;
        start = next;
    }
    return options_read_arguments(router, count - start, arguments + start, problem) &&
           (!options->profile_path || read_profile(options, given, problem));
}

void simulation_options_free(struct simulation_options *options)
{
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        if (specs[i].kind->release)
            specs[i].kind->release((char *)options + specs[i].offset);
    }
}

void simulation_options_write_help(struct buffer *out)
{
    for (size_t group = 0; group < COUNT_OF(groups); group++) {
        buffer_printf(out, "\nOnly for %s:\n", groups[group].commands);
        for (size_t i = groups[group].first; i < groups[group].end; i++)
            option_write_help(out, &specs[i]);
    }
}

void simulation_options_describe(struct buffer *out)
{
    for (size_t group = 0; group < COUNT_OF(groups); group++) {
        buffer_printf(out, "\n## Only for %s\n\n", groups[group].commands);
        for (size_t i = groups[group].first; i < groups[group].end; i++)
            option_describe(out, &specs[i]);
    }
}
