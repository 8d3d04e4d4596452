#include "app/commands.h"
#include "config/simulation.h"
#include "net/tls_context.h"

#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

const struct subcommand commands[] = {
    {"check", command_check, "FLAGS                      Validate settings, and probe the engines.",
     "Takes the flags or the file that a router would be given. Prints the settings\n"
     "and what each engine answers, and serves nothing.\n",
     .takes_router_flags = true},
    {"demo", command_demo,
     "[--once] [--split] [--no-traffic] [FLAGS]  Route to four simulated engines.",
     "Plays the same chats under roundrobin and least_delay, compares the two, and\n"
     "goes on serving. It brings its own engines and policies.\n",
     .takes_router_flags = true, &demo_flags},
    {"simulate", command_simulate, "--trace FILE [FLAGS]    Compare policies on a trace.",
     "Replays a trace, or a generated workload, on a virtual clock through the\n"
     "router's own placement. --policy takes several names here, between commas, and\n"
     "is nine of them by default. --ttft-objective and --tpot-objective tell\n"
     "least_delay what to plan for.\n",
     .takes_router_flags = true, &simulation_flags},
    {"plan", command_plan, "--trace FILE [FLAGS]        Find how many engines a trace needs.",
     "Finds the fewest simulated engines on which each policy meets the objective\n"
     "(--ttft-objective and --tpot-objective, or else 5s and 100ms) with no request\n"
     "refused, and how many would do if each had twice the cache.\n",
     .takes_router_flags = true, &plan_flags},
    {"calibrate", command_calibrate,
     "URL [FLAGS]            Time an engine, so that it can be simulated.",
     "Sends about 40 completions to one idle engine, which takes up to two minutes\n"
     "and evicts what the engine has cached. Prints a profile that makes the simulated\n"
     "engines behave like it. An engine that has a key needs it in VLLM_API_KEY.\n",
     .own_flags = &calibration_flags},
    {"engines", command_engines, "[FLAGS]                  Serve simulated engines.",
     "Each takes a free port on 127.0.0.1, and serves the model 'simulated' as vLLM\n"
     "would. Prints their URLs on one line, and runs until it is stopped.\n",
     .own_flags = &engines_flags},
    {"status", command_status, "[URL] [--json]            Show a running router's fleet.",
     "Asks the router at URL, or else at http://127.0.0.1:30000. One that has\n"
     "an admin key needs it in KVROUTE_ADMIN_KEY.\n\n"
     "  --json  Print the router's own answer, and no table.\n"},
    {"keygen", command_keygen, "                          Print a new tenant key and its digest.",
     "Give the key to a client, and put the digest in --tenants-file.\n"},
    {"reference", command_reference,
     "options|metrics|routes|man|bash|zsh|fish  Print a reference page or completion script.",
     "  options, metrics  The list of each, in Markdown.\n"
     "  routes            The engines' routes, and the kind of each.\n"
     "  man               The manual page, in roff.\n"
     "  bash, zsh, fish   The shell's completion script.\n"},
    {"help", command_help, "[WORD]                      Explain a topic, subcommand or flag.",
     "With no word, prints the summary that --help does, which lists the topics.\n"
     "'kvroute help all' lists every flag.\n",
     .takes_topic = true},
};
const size_t command_count = COUNT_OF(commands);

/* NULL if this process is a router. */
static const struct subcommand *chosen;

int command_refuse(int status, const struct problem *problem)
{
    fprintf(stderr, "kvroute: %s\n", problem->message);
    if (status == EXIT_USAGE && chosen && chosen->run != command_help)
        fprintf(stderr, "Try 'kvroute %s --help'.\n", chosen->name);
    else if (status == EXIT_USAGE)
        fputs("Try 'kvroute --help'.\n", stderr);
    return status;
}

int command_print(struct buffer *text)
{
    bool printed = !text->failed && fwrite(text->data, 1, text->length, stdout) == text->length;
    buffer_free(text);
    return printed && fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

bool command_save(const struct buffer *text, const char *path, struct problem *problem)
{
    FILE *file = text->failed ? NULL : fopen(path, "we");
    bool saved = file && fwrite(text->data, 1, text->length, file) == text->length;
    if (file && fclose(file) != 0)
        saved = false;
    return saved || problem_set(problem, "cannot write %s: %s", path, strerror(errno));
}

/* A failure names OpenSSL's variable, and no flag of a router. */
bool command_trust(struct url *url, struct problem *problem)
{
    if (!url->tls)
        return true;
    struct tls_files files = {.authority.flag = "SSL_CERT_FILE"};
    url->tls_context = tls_context_create(TLS_CLIENT, &files, problem);
    return url->tls_context != NULL;
}

const struct subcommand *command_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    }
    return NULL;
}

static int refuse_subcommand(const char *word)
{
    struct problem problem;
    problem_set(&problem, "unknown subcommand '%.100s'; the subcommands are", word);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        problem_set(&problem, "%s%s %s", problem.message, i > 0 ? "," : "", commands[i].name);
    problem_set(&problem,
                "%s. The router itself takes only flags, such as --worker-urls or --config",
                problem.message);
    return command_refuse(EXIT_USAGE, &problem);
}

int main(int count, char **mutable_arguments)
{
    /* A write past the limit on a file's size then fails as one to a full disk does. */
    signal(SIGXFSZ, SIG_IGN);

    const char *const *arguments = (const char *const *)mutable_arguments;
    chosen = count > 1 ? command_find(arguments[1]) : NULL;

    for (int i = 1; i < count; i++) {
        if (strcmp(arguments[i], "--help") == 0 || strcmp(arguments[i], "-h") == 0)
            return command_help(chosen ? 1 : 0, arguments + 1);
        if (strcmp(arguments[i], "--version") == 0 || strcmp(arguments[i], "-V") == 0)
            return puts("kvroute " KVROUTE_VERSION) < 0;
    }
    if (!chosen && count > 1 && isalpha((unsigned char)arguments[1][0]))
        return refuse_subcommand(arguments[1]);
    return chosen ? chosen->run(count - 2, arguments + 2) : command_serve(count - 1, arguments + 1);
}
