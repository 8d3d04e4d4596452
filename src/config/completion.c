/*
 * Each script has a block for the router's flags, one for the subcommands' names, and one for each
 * subcommand. A shell says how a block and its entries are spelt.
 */
#include "config/completion.h"

#include "config/spec.h"

#include <stdio.h>

struct entry {
    struct slice word; /* A flag with its dashes, or a plain word. */
    struct slice purpose;
    enum option_arity arity;
    struct slice choices; /* Separated by commas. */
    bool takes_path;      /* Or any other text. */
};

struct shell {
    const char *name;
    const char *prologue;

    /* Takes the first arguments for which the block applies, separated by | and never empty. */
    const char *opening;
    const char *closing;

    void (*write)(const struct entry *entry, struct buffer *out);
    const char *epilogue;
};

static void write_choices(struct buffer *out, struct slice choices)
{
    for (size_t i = 0; i < choices.length; i++)
        buffer_append_byte(out, (char)(choices.data[i] == ',' ? ' ' : choices.data[i]));
}

/* For use between single quotes. `escaped` are the characters that need a backslash there. */
static void write_quoted(struct buffer *out, struct slice text, const char *escaped)
{
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] == '\'') {
            buffer_append_text(out, "'\\''");
            continue;
        }
        if (strchr(escaped, text.data[i]))
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, text.data[i]);
    }
}

static void write_bash(const struct entry *entry, struct buffer *out)
{
    buffer_printf(out, "        words+=(%.*s)", SLICE_PRINT(entry->word));
    if (entry->arity != TAKES_NOTHING) {
        buffer_printf(out, "; values[%.*s]='%s", SLICE_PRINT(entry->word),
                      entry->takes_path ? "/" : "");
        write_choices(out, entry->choices);
        buffer_append_byte(out, '\'');
    }
    buffer_append_byte(out, '\n');
}

static void write_zsh(const struct entry *entry, struct buffer *out)
{
    if (!slice_starts_with(entry->word, "--")) {
        buffer_printf(out, "    plain+=('%.*s:", SLICE_PRINT(entry->word));
        write_quoted(out, entry->purpose, "\\");
        buffer_append_text(out, "')\n");
        return;
    }

    buffer_printf(out, "    flags+=('%s%.*s%s[", entry->arity == TAKES_MANY ? "*" : "",
                  SLICE_PRINT(entry->word), entry->arity == TAKES_NOTHING ? "" : "=");
    write_quoted(out, entry->purpose, "\\[]:");
    buffer_append_byte(out, ']');
    if (entry->choices.data) {
        buffer_append_text(out, ":value:(");
        write_choices(out, entry->choices);
        buffer_append_byte(out, ')');
    } else if (entry->arity != TAKES_NOTHING) {
        buffer_append_text(out, entry->takes_path ? ":value:_files" : ":value: ");
    }
    buffer_append_text(out, "')\n");
}

static void write_fish(const struct entry *entry, struct buffer *out)
{
    struct slice word = entry->word;
    bool is_flag = slice_skip(&word, "--");
    buffer_printf(out, "complete -c kvroute -n $when %s %.*s", is_flag ? "-l" : "-a",
                  SLICE_PRINT(word));
    if (entry->arity != TAKES_NOTHING)
        buffer_append_text(out, entry->takes_path ? " -r -F" : " -x");
    if (entry->choices.data) {
        buffer_append_text(out, " -a '");
        write_choices(out, entry->choices);
        buffer_append_byte(out, '\'');
    }
    buffer_append_text(out, " -d '");
    write_quoted(out, entry->purpose, "\\");
    buffer_append_text(out, "'\n");
}

/* In each, `mode` is "first" while the first argument is typed, and "router" if that is a flag. */
static const struct shell shells[] = {
    {
        "bash",
        "_kvroute() {\n"
        "    local typed=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]}\n"
        "    local mode=${COMP_WORDS[1]} words=()\n"
        "    local -A values=()\n"
        "    [[ $mode != -* ]] || mode=router\n"
        "    ((COMP_CWORD > 1)) || mode=first\n"
        "    [[ $flag != = ]] || flag=${COMP_WORDS[COMP_CWORD - 2]}\n"
        "    [[ $typed != = ]] || typed=\n",
        "    if [[ $mode == @(%s) ]]; then\n        :\n",
        "    fi\n",
        write_bash,
        "    if [[ ${values[$flag]-} == / ]]; then\n"
        "        compopt -o default 2>/dev/null\n"
        "        words=()\n"
        "    elif [[ ${values[$flag]+set} ]]; then\n"
        "        read -ra words <<<\"${values[$flag]}\"\n"
        "    fi\n"
        "    mapfile -t COMPREPLY < <(compgen -W \"${words[*]}\" -- \"$typed\")\n"
        "}\n"
        "complete -F _kvroute kvroute\n",
    },
    {
        "zsh",
        "#compdef kvroute\n"
        "local mode=$words[2]\n"
        "local -a flags plain\n"
        "[[ $mode != -* ]] || mode=router\n"
        "((CURRENT > 2)) || mode=first\n",
        "if [[ $mode == (%s) ]]; then\n",
        "fi\n",
        write_zsh,
        "_arguments $flags '*: :{_describe argument plain}'\n",
    },
    {
        "fish",
        "function __kvroute_mode_is\n"
        "    set -l words (commandline -opc) first\n"
        "    set -l mode (string replace -r -- '^-.*' router $words[2])\n"
        "    contains -- $mode (string split '|' $argv[1])\n"
        "end\n"
        "complete -c kvroute -f\n",
        "set -l when \"__kvroute_mode_is '%s'\"\n",
        "",
        write_fish,
        "",
    },
};

static struct slice first_sentence(struct slice text)
{
    const char *stop = slice_find(text, SLICE(". "));
    return stop ? slice_between(text.data, stop)
                : slice_first(text, text.length - slice_ends_with(text, "."));
}

static bool names_policy(const struct option_spec *spec)
{
    return spec == &option_specs[OPTION_policy] || spec == &option_specs[OPTION_prefill_policy] ||
           spec == &option_specs[OPTION_decode_policy];
}

static void write_table(const struct shell *shell, const struct completion *completion,
                        const struct option_table *table, struct buffer *out)
{
    for (size_t i = 0; i < table->count; i++) {
        const struct option_spec *spec = &table->specs[i];
        if (spec->is_idle || spec->is_lacking)
            continue;

        struct entry entry = {
            .purpose = first_sentence(slice_of(spec->help)),
            .arity = spec->kind->arity,
            .choices = names_policy(spec) ? completion->policies : slice_of(spec->choices),
        };
        entry.takes_path = spec->kind == &option_kind_text && !entry.choices.data && !spec->is_url;

        const char *spellings[] = {spec->flag, spec->alias, NULL};
        for (const char **spelling = spellings; *spelling; spelling++) {
            char word[128];
            snprintf(word, sizeof word, "--%s", *spelling);
            entry.word = slice_of(word);
            shell->write(&entry, out);
        }
    }
}

struct slice subcommand_arguments(const struct subcommand *command)
{
    const char *gap = strstr(command->usage, "  ");
    return gap ? slice_between(command->usage, gap) : NO_SLICE;
}

struct slice subcommand_purpose(const struct subcommand *command)
{
    return slice_trim(slice_of(command->usage + subcommand_arguments(command).length));
}

static void write_usage_words(const struct shell *shell, const struct subcommand *command,
                              struct buffer *out)
{
    for (struct slice rest = subcommand_arguments(command); rest.data;) {
        struct slice word = slice_cut(&rest, ' ');
        bool is_switch = slice_skip(&word, "[") && slice_ends_with(word, "]");
        word.length -= slice_ends_with(word, "]");

        if (slice_starts_with(word, "--"))
            shell->write(&(struct entry){word, .arity = is_switch ? TAKES_NOTHING : TAKES_ONE},
                         out);
        else if (slice_find(word, SLICE("|")))
            while (word.data)
                shell->write(&(struct entry){slice_cut(&word, '|')}, out);
    }
}

static void write_subcommands(const struct shell *shell, const struct completion *completion,
                              struct buffer *out)
{
    for (size_t i = 0; i < completion->command_count; i++) {
        const struct subcommand *command = &completion->commands[i];
        struct slice purpose = first_sentence(subcommand_purpose(command));
        shell->write(&(struct entry){slice_of(command->name), purpose}, out);
    }
}

static void write_topics(const struct shell *shell, const struct completion *completion,
                         struct buffer *out)
{
    shell->write(&(struct entry){SLICE("all"), SLICE("Every flag")}, out);
    for (size_t i = 0; i < option_topic_count; i++) {
        const struct option_topic *topic = &option_topics[i];
        shell->write(&(struct entry){slice_of(topic->name), slice_of(topic->title)}, out);
    }
    write_subcommands(shell, completion, out);
}

static void write_script(const struct shell *shell, const struct completion *completion,
                         struct buffer *out)
{
    const struct subcommand *end = completion->commands + completion->command_count;
    char modes[256] = "first|router";
    buffer_append_text(out, shell->prologue);

    buffer_printf(out, shell->opening, "first");
    shell->write(&(struct entry){SLICE("--help"), SLICE("Print a summary")}, out);
    shell->write(&(struct entry){SLICE("--version"), SLICE("Print the version")}, out);
    write_subcommands(shell, completion, out);
    for (const struct subcommand *command = completion->commands; command < end; command++) {
        if (command->takes_router_flags)
            snprintf(modes + strlen(modes), sizeof modes - strlen(modes), "|%s", command->name);
    }
    buffer_append_text(out, shell->closing);

    buffer_printf(out, shell->opening, modes);
    write_table(shell, completion, &(struct option_table){option_specs, OPTION_COUNT}, out);
    buffer_append_text(out, shell->closing);

    for (const struct subcommand *command = completion->commands; command < end; command++) {
        buffer_printf(out, shell->opening, command->name);
        if (command->own_flags)
            write_table(shell, completion, command->own_flags, out);
        else if (command->takes_topic)
            write_topics(shell, completion, out);
        else
            write_usage_words(shell, command, out);
        buffer_append_text(out, shell->closing);
    }
    buffer_append_text(out, shell->epilogue);
}

bool completion_write(const struct completion *completion, struct slice shell, struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(shells); i++) {
        if (slice_is(shell, shells[i].name)) {
            write_script(&shells[i], completion, out);
            return true;
        }
    }
    return false;
}
