/* `kvroute --help` and `kvroute help`, from the tables of subcommands and options. */
#include "app/commands.h"
#include "config/simulation.h"
#include "config/spec.h"

static const char opening[] = "kvroute: a KV-cache-aware router for LLM inference engines.\n\n"
                              "Usage:\n"
                              "  kvroute --worker-urls URL URL... [FLAGS]\n"
                              "  kvroute --static-backends URL,URL --static-models M,M [FLAGS]\n"
                              "  kvroute --config FILE [FLAGS]\n";

static const char two_sets_of_defaults[] =
    "\nTwo sets of defaults:\n"
    "  kvroute replaces two routers, and the way that you name the engines picks\n"
    "  whose defaults apply. --static-backends, --service-discovery with a value, or\n"
    "  providers with no engines pick production-stack's: the router listens on\n"
    "  0.0.0.0:8001, and passes an engine's error status on. Naming them in any other\n"
    "  way, as --worker-urls does, picks vllm-project/router's: it listens on\n"
    "  127.0.0.1:30000, and retries. 'kvroute check FLAGS' shows which set applies.\n";

static void write_summary(struct buffer *text)
{
    buffer_printf(text, "%s  kvroute SUBCOMMAND [ARGUMENTS]\n  kvroute --help | --version\n%s",
                  opening, two_sets_of_defaults);

    buffer_append_text(text, "\nSubcommands, which 'kvroute help SUBCOMMAND' explains:\n");
    for (size_t i = 0; i < command_count; i++)
        buffer_printf(text, "  %-12s  %.*s\n", commands[i].name,
                      SLICE_PRINT(subcommand_purpose(&commands[i])));

    buffer_append_text(text, "\nCommon flags:\n");
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (option_specs[option].is_common)
            option_write_help(text, &option_specs[option]);
    }

    buffer_append_text(text, "\nTopics, whose flags 'kvroute help TOPIC' lists:\n");
    for (size_t i = 0; i < option_topic_count; i++)
        buffer_printf(text, "  %-12s  %s\n", option_topics[i].name, option_topics[i].title);

    buffer_append_text(text, "\n'kvroute help all' lists every flag, and 'kvroute help FLAG' "
                             "explains one.\n"
                             "Sizes take K, M and G. Times are in seconds, or take ms, s, m and "
                             "h.\n");
}

void command_write_all_help(struct buffer *text)
{
    buffer_append_text(text, opening);
    for (size_t i = 0; i < command_count; i++)
        buffer_printf(text, "  kvroute %s %s\n", commands[i].name, commands[i].usage);
    buffer_printf(text, "  kvroute --help | --version\n%s", two_sets_of_defaults);
    options_write_help(text, NULL);
    simulation_options_write_help(text);
}

static void write_subcommand_help(const struct subcommand *command, struct buffer *text)
{
    struct slice arguments = subcommand_arguments(command);
    buffer_printf(text, "kvroute %s: %.*s\n\nUsage:\n  kvroute %s %.*s\n\n%s", command->name,
                  SLICE_PRINT(subcommand_purpose(command)), command->name, SLICE_PRINT(arguments),
                  command->details);
    if (command->own_flags) {
        buffer_append_text(text, "\nFlags:\n");
        for (size_t i = 0; i < command->own_flags->count; i++)
            option_write_help(text, &command->own_flags->specs[i]);
    }
    if (command->takes_router_flags)
        buffer_append_text(text, "\nFor the router's flags, see 'kvroute --help'.\n");
}

/* A subcommand's flag is explained by the first subcommand that has it. */
static const struct option_spec *find_subcommand_flag(struct slice name)
{
    for (size_t i = 0; i < command_count; i++) {
        const struct option_table *table = commands[i].own_flags;
        for (size_t row = 0; table && row < table->count; row++) {
            if (slice_is(name, table->specs[row].flag))
                return &table->specs[row];
        }
    }
    return NULL;
}

/* A name may be both a subcommand's flag and the router's, as --profile is, and then both show. */
static bool write_flag_help(const char *word, struct buffer *text, struct problem *problem)
{
    struct slice name = slice_of(word);
    bool has_dashes = slice_skip(&name, "--");
    const struct option_spec *own = find_subcommand_flag(name);
    if (own)
        option_write_help(text, own);

    enum option option;
    const char *spelling;
    bool is_routers = option_find_key(name.data, &option, &spelling, problem) ||
                      (has_dashes && !own && option_find_flag(name, &option, problem));
    if (is_routers)
        option_write_help(text, &option_specs[option]);
    else if (!has_dashes)
        problem_set(problem, "there is no topic, subcommand or flag called '%.100s'", word);
    return own || is_routers;
}

int command_help(int count, const char *const *arguments)
{
    struct buffer text = {0};
    struct problem problem;
    if (count > 1)
        return command_refuse(EXIT_USAGE,
                              &(struct problem){"help takes one topic, subcommand or flag"});

    const struct subcommand *command = count == 1 ? command_find(arguments[0]) : NULL;
    if (count == 0)
        write_summary(&text);
    else if (command)
        write_subcommand_help(command, &text);
    else if (strcmp(arguments[0], "all") == 0)
        command_write_all_help(&text);
    else if (!options_write_help(&text, arguments[0]) &&
             !write_flag_help(arguments[0], &text, &problem))
        return command_refuse(EXIT_USAGE, &problem);
    return command_print(&text);
}
