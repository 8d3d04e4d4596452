/* Settings from a file. Its keys are the flags, and its values go through the flags' parsers. */
#include "config/spec.h"

#include "base/hash.h"
#include "config/document.h"

struct reading {
    struct options *options;
    struct problem *problem;
    enum option option; /* The one whose value is being read. */
    size_t line;
};

static bool refuse_shape(struct reading *reading, const struct node *node, const char *expected)
{
    reading->line = node->line;
    return problem_set(reading->problem, "--%s needs %s", option_specs[reading->option].flag,
                       expected);
}

/* Takes the next run of bytes that are neither commas nor white space. */
static struct slice next_word(struct slice *rest)
{
    static const char separators[] = ", \t\r\n";
    *rest = slice_after(*rest, strspn(rest->data, separators));
    struct slice word = slice_first(*rest, strcspn(rest->data, separators));
    *rest = slice_after(*rest, word.length);
    return word;
}

/* Frees the word. */
static bool add_composed(struct reading *reading, struct buffer *word)
{
    bool added = word->failed ? problem_set(reading->problem, "out of memory")
                              : option_append(reading->options, reading->option, buffer_slice(word),
                                              reading->problem);
    buffer_free(word);
    return added;
}

/* In KEY=A,B the comma is part of the value, because B is not a pair by itself. */
static bool add_words(struct reading *reading, const char *text)
{
    char joiner = option_specs[reading->option].joiner;
    struct slice rest = slice_of(text);
    for (struct slice piece = next_word(&rest); piece.length > 0;) {
        struct buffer word = {0};
        bool is_pair = joiner && memchr(piece.data, joiner, piece.length);
        do {
            buffer_printf(&word, "%s%.*s", word.length > 0 ? "," : "", SLICE_PRINT(piece));
            piece = next_word(&rest);
        } while (is_pair && piece.length > 0 && !memchr(piece.data, joiner, piece.length));
        if (!add_composed(reading, &word))
            return false;
    }
    return true;
}

static bool add_pair(struct reading *reading, const struct node *member)
{
    struct buffer word = {0};
    buffer_printf(&word, "%s%c", member->key, option_specs[reading->option].joiner);
    buffer_append_text(&word, member->text);

    bool is_flat = member->text || member->kind == NODE_LIST;
    NODE_EACH (item, member) {
        is_flat &= item->text != NULL;
        buffer_append_text(&word, item->text);
        buffer_append_text(&word, item->next ? "," : "");
    }
    if (is_flat)
        return add_composed(reading, &word);
    buffer_free(&word);
    return refuse_shape(reading, member, "a value after each name");
}

/* Adds to a list or to words. */
static bool add_items(struct reading *reading, const struct node *node)
{
    const struct option_spec *spec = &option_specs[reading->option];
    reading->line = node->line;
    if (node->text && spec->kind == &option_kind_words)
        return add_words(reading, node->text);
    if (node->text)
        return option_append(reading->options, reading->option, slice_of(node->text),
                             reading->problem);
    if (node->kind == NODE_NULL)
        return refuse_shape(reading, node, "a value in each item");
    if (node->kind == NODE_MAP && !spec->joiner)
        return refuse_shape(reading, node, "a list or a string, not a map");

    NODE_EACH (child, node) {
        reading->line = child->line;
        if (!(child->key ? add_pair : add_items)(reading, child))
            return false;
    }
    return true;
}

static bool claim(struct reading *reading, enum option option, const char *name, size_t line)
{
    struct options *options = reading->options;
    if (options->given[option])
        return problem_set(reading->problem, "--%s is set on line %zu too",
                           option_specs[option].flag, options->origins[option].line);
    options->given[option] = true;
    options->origins[option] = (struct option_origin){name, line};
    return true;
}

static bool add_copies(struct reading *reading, enum option option, const char *text, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!option_append(reading->options, option, slice_of(text), reading->problem))
            return false;
    }
    return true;
}

static bool add_model(struct reading *reading, const struct node *model)
{
    static const char expected[] =
        "static_backends, and perhaps static_model_type, under each model";
    const struct node *backends = node_find(model, "static_backends");
    const struct node *type = node_find(model, "static_model_type");
    if (model->kind == NODE_TEXT || model->kind == NODE_LIST || (type && type->first))
        return refuse_shape(reading, model, expected);
    NODE_EACH (member, model) {
        reading->line = member->line;
        if (member != backends && member != type)
            return problem_set(reading->problem, "unknown key '%.100s'; static_models needs %s",
                               member->key, expected);
    }
    if (!backends || backends->kind == NODE_NULL)
        return true;

    struct options *options = reading->options;
    struct reading urls = {options, reading->problem, OPTION_static_backends};
    bool added = add_items(&urls, backends);
    reading->line = urls.line;

    size_t count = options->static_backends.count - options->static_models.count;
    if (added && strchr(model->key, ','))
        return refuse_shape(reading, model, "one model in each key, with no comma");
    return added && add_copies(reading, OPTION_static_models, model->key, count) &&
           (!type || !type->text ||
            add_copies(reading, OPTION_static_model_types, type->text, count));
}

/* production-stack's YAML gives each model its engines, in place of three parallel lists. */
static bool add_models(struct reading *reading, const struct node *models)
{
    bool has_types = false;
    NODE_EACH (model, models)
        has_types |= node_find(model, "static_model_type") != NULL;
    if (!claim(reading, OPTION_static_backends, "static-backends", models->line) ||
        (has_types &&
         !claim(reading, OPTION_static_model_types, "static-model-type", models->line)))
        return false;

    NODE_EACH (model, models) {
        if (!add_model(reading, model))
            return false;
    }
    return true;
}

static bool read_member(struct reading *reading, const struct node *member)
{
    const char *name = NULL;
    reading->line = member->line;
    if (!option_find_key(member->key, &reading->option, &name, reading->problem))
        return false;
    if (member->kind == NODE_NULL) {
        /* A blank guard is an error later, unless a flag or a variable gives it a value. */
        struct option_origin *origin = &reading->options->origins[reading->option];
        if (option_specs[reading->option].is_guard && !origin->name)
            *origin = (struct option_origin){name, member->line};
        return true;
    }
    if (reading->option == OPTION_yaml_path || reading->option == OPTION_json_path)
        return problem_set(reading->problem, "%s cannot be a key: one file cannot name another",
                           member->key);

    /* vllm-project/router's flag of this name is a switch. */
    bool is_on;
    if (reading->option == OPTION_service_discovery && member->text &&
        toggle_read(slice_of(member->text), &is_on))
        reading->option = OPTION_watches_pods;
    if (!claim(reading, reading->option, name, member->line))
        return false;

    const struct option_kind *kind = option_specs[reading->option].kind;
    if (reading->option == OPTION_static_models && member->kind == NODE_MAP)
        return add_models(reading, member);
    if (kind == &option_kind_routes)
        return model_routes_read(&reading->options->model_routes, member, &reading->line,
                                 reading->problem);
    if (kind == &option_kind_list || kind == &option_kind_words)
        return add_items(reading, member);
    if (!member->text)
        return refuse_shape(reading, member, "one value, not a list or a map");
    return option_assign(reading->options, reading->option, slice_of(member->text),
                         reading->problem);
}

static bool read_members(struct reading *reading, const struct node *root)
{
    reading->line = root->line;
    if (root->kind == NODE_TEXT || root->kind == NODE_LIST)
        return problem_set(reading->problem, "the file must be a map, with lines such as port: 80");
    NODE_EACH (member, root) {
        if (!read_member(reading, member))
            return false;
    }
    return true;
}

/* A flag overrides the same option in the file. */
static void merge(struct options *options, struct options *file)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (!file->origins[option].name)
            continue;
        if (!options->given[option]) {
            option_swap(options, file, option);
            options->origins[option] = file->origins[option];
        } else if (file->given[option] && !option_is_same(options, file, option)) {
            options_notice(options, "--%s on the command line overrides its value in the file",
                           file->origins[option].name);
        }
    }
}

bool options_read_text(struct options *options, struct slice text, struct problem *problem)
{
    struct document document = {VARIABLES_EXPANDED};
    struct options file = {0};
    struct reading reading = {&file, problem};
    const char *path = options_path(options);

    bool valid = document_parse(&document, text, path, problem);
    if (valid && !read_members(&reading, document.root)) {
        options_rename_flags(&file, problem);
        valid = problem_locate(problem, path, reading.line);
    }
    if (valid)
        merge(options, &file);

    options->file_hash = hash_bytes(text, 0);
    options->is_file_blank = document.root->kind == NODE_NULL;
    options_free(&file);
    document_free(&document);
    return valid;
}

/* Returns whether every key is the name of an option. */
static bool salvage_members(struct options *options, const struct node *root)
{
    struct options file = {0};
    struct problem unused;
    bool are_keys_known = true;
    NODE_EACH (member, root) {
        struct reading reading = {&file, &unused, OPTION_COUNT};
        read_member(&reading, member);
        are_keys_known &= reading.option != OPTION_COUNT;
    }
    merge(options, &file);
    options_free(&file);
    return are_keys_known;
}

bool options_salvage_file(struct options *options)
{
    struct document document = {VARIABLES_EXPANDED_IF_SET};
    struct problem unused;
    bool is_understood = document_load(&document, options_path(options), &unused) &&
                         document.root->kind == NODE_MAP && salvage_members(options, document.root);
    document_free(&document);
    return is_understood;
}

bool options_read_file(struct options *options, struct problem *problem)
{
    if (options->yaml_path && options->json_path)
        return problem_set(problem,
                           "give --dynamic-config-yaml or --dynamic-config-json, not both");
    if (!options_path(options))
        return true;

    struct buffer bytes = {0};
    bool valid = document_read_file(options_path(options), &bytes, problem) &&
                 options_read_text(options, buffer_slice(&bytes), problem);
    buffer_free(&bytes);
    return valid;
}
