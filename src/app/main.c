#include "app/commands.h"
#include "config/simulation.h"

#include <stdio.h>
#include <stdlib.h>

const struct subcommand commands[] = {
    {"check", command_check, "FLAGS                      Validate them, and probe the engines.",
     .takes_router_flags = true},
    {"demo", command_demo,
     "[--once] [--split] [--no-traffic] [FLAGS]  Route to four simulated engines.",
     .takes_router_flags = true},
    {"simulate", command_simulate, "--trace FILE [FLAGS]    Compare policies on a trace.",
     .takes_router_flags = true, &simulation_flags},
    {"engines", command_engines, "[FLAGS]                  Serve simulated engines.",
     .own_flags = &engines_flags},
    {"status", command_status, "[URL] [--json]            Show a running router's fleet."},
    {"reference", command_reference,
     "options|metrics|man|bash|zsh|fish  Print a page or completion."},
};
const size_t command_count = COUNT_OF(commands);

int command_refuse(int status, const struct problem *problem)
{
    fprintf(stderr, "kvroute: %s\n", problem->message);
    if (status == EXIT_USAGE)
        fprintf(stderr, "Try 'kvroute --help'.\n");
    return status;
}

int command_print(struct buffer *text)
{
    bool printed = !text->failed && fwrite(text->data, 1, text->length, stdout) == text->length;
    buffer_free(text);
    return printed && fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

void command_write_help(struct buffer *text)
{
    buffer_append_text(text, "kvroute: a KV-cache-aware router for LLM inference engines.\n\n"
                             "Usage:\n"
                             "  kvroute --worker-urls URL URL... [FLAGS]\n"
                             "  kvroute --static-backends URL,URL --static-models M,M [FLAGS]\n"
                             "  kvroute --config FILE [FLAGS]\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        buffer_printf(text, "  kvroute %s %s\n", commands[i].name, commands[i].usage);
    buffer_append_text(text, "  kvroute --help | --version\n");
    options_write_help(text);
    simulation_options_write_help(text);
}

static int print_help(void)
{
    struct buffer text = {0};
    command_write_help(&text);
    return command_print(&text);
}

int main(int count, char **mutable_arguments)
{
    const char *const *arguments = (const char *const *)mutable_arguments;

    for (int i = 1; i < count; i++) {
        if (strcmp(arguments[i], "--help") == 0 || strcmp(arguments[i], "-h") == 0)
            return print_help();
        if (strcmp(arguments[i], "--version") == 0 || strcmp(arguments[i], "-V") == 0)
            return puts("kvroute " KVROUTE_VERSION) < 0;
    }

    for (size_t i = 0; count > 1 && i < COUNT_OF(commands); i++) {
        if (strcmp(arguments[1], commands[i].name) == 0)
            return commands[i].run(count - 2, arguments + 2);
    }
    return command_serve(count - 1, arguments + 1);
}
