#include "proxy/providers/providers.h"

#include "config/document.h"
#include "http/headers.h"
#include "net/tls_context.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    PROVIDERS_MAX = 64,
    NAMES_MAX = 4096,
    RETRIES_MAX = 100,
};

struct providers {
    struct document document; /* Owns every name. */
    struct tls_context *tls;
    struct provider items[PROVIDERS_MAX];
    size_t count;
    struct buffer models;
};

struct reader {
    struct providers *providers;
    struct problem *problem;
    size_t line; /* Of what is being read. */
};

/* The member, or NULL if it is absent or null. */
static const struct node *take(struct reader *reader, const struct node *map, const char *key)
{
    const struct node *node = node_find(map, key);
    reader->line = node ? node->line : map->line;
    return node && node->kind != NODE_NULL ? node : NULL;
}

/* With no `usual` value the member is required. NULL means that the problem is set. */
static const char *take_text(struct reader *reader, const struct node *map, const char *key,
                             const char *usual)
{
    const struct node *node = take(reader, map, key);
    const char *text = node ? node->text : usual;
    if (text && text[0])
        return text;
    problem_set(reader->problem, node && !text ? "%s takes a single value" : "%s is missing", key);
    return NULL;
}

static bool add_name(struct reader *reader, const struct provider *provider, const char *id,
                     const struct node *name)
{
    struct providers *providers = reader->providers;
    reader->line = name->line;
    if (!name->text || !name->text[0])
        return problem_set(reader->problem, "expected the name of a model");

    const struct provided_model *rival = providers_find(providers, slice_of(name->text));
    if (rival)
        return (rival->provider == provider && strcmp(rival->id, id) == 0) ||
               problem_set(reader->problem, "'%s' already names a model of the provider %s",
                           name->text, rival->provider->name);
    if (providers->models.length == NAMES_MAX * sizeof(struct provided_model))
        return problem_set(reader->problem, "there are over %d models and aliases", NAMES_MAX);

    struct provided_model model = {name->text, id, provider};
    BUFFER_PUSH(&providers->models, model);
    return !providers->models.failed || problem_set(reader->problem, "out of memory");
}

static bool read_model(struct reader *reader, const struct provider *provider,
                       const struct node *model)
{
    if (model->kind == NODE_TEXT)
        return add_name(reader, provider, model->text, model);

    const char *id = node_check_keys(model, "id, type, aliases", &reader->line, reader->problem)
                         ? take_text(reader, model, "id", NULL)
                         : NULL;
    if (!id || !add_name(reader, provider, id, node_find(model, "id")))
        return false;

    const struct node *aliases = take(reader, model, "aliases");
    if (!aliases)
        return true;
    if (aliases->kind != NODE_LIST)
        return problem_set(reader->problem, "aliases takes a list, such as [first, second]");
    NODE_EACH (alias, aliases) {
        if (!add_name(reader, provider, id, alias))
            return false;
    }
    return true;
}

static bool read_models(struct reader *reader, const struct provider *provider,
                        const struct node *item)
{
    const struct node *models = take(reader, item, "models");
    if (!models)
        return true;
    if (models->kind != NODE_LIST)
        return problem_set(reader->problem, "models takes a list");
    NODE_EACH (model, models) {
        if (!read_model(reader, provider, model))
            return false;
    }
    return true;
}

static bool may_set_header(const char *name)
{
    for (const char *next = name; *next; next++) {
        if (!isalnum((unsigned char)*next) && !strchr("-_.", *next))
            return false;
    }
    return name[0] && strcasecmp(name, "host") != 0 && strcasecmp(name, "content-length") != 0 &&
           strcasecmp(name, "transfer-encoding") != 0;
}

static bool read_custom_headers(struct reader *reader, const struct node *item, struct buffer *out)
{
    const struct node *headers = take(reader, item, "custom_headers");
    if (!headers)
        return true;
    if (headers->kind != NODE_MAP)
        return problem_set(reader->problem, "custom_headers takes a map of names to values");

    NODE_EACH (header, headers) {
        reader->line = header->line;
        if (!may_set_header(header->key))
            return problem_set(reader->problem, "'%s' is no header that can be set", header->key);
        if (!header->text)
            return problem_set(reader->problem, "the header %s takes a single value", header->key);
        http_write_header(out, header->key, slice_trim(slice_of(header->text)));
    }
    return true;
}

static bool read_headers(struct reader *reader, const struct node *item, struct buffer *out)
{
    const char *variable = take_text(reader, item, "api_key_env_var", "OPENAI_API_KEY");
    if (!variable)
        return false;

    /* A key that was pasted here would otherwise be quoted in the message. */
    if (strchr(variable, '-'))
        return problem_set(reader->problem, "api_key_env_var takes the name of a variable");
    struct slice key = slice_trim(slice_of(getenv(variable)));
    if (key.length == 0)
        return problem_set(reader->problem, "the variable %s holds no API key", variable);
    for (size_t i = 0; i < key.length; i++) {
        if (!isgraph((unsigned char)key.data[i]))
            return problem_set(reader->problem, "the key in %s has a space or a control character",
                               variable);
    }
    if (!read_custom_headers(reader, item, out))
        return false;

    if (!http_find_header(buffer_slice(out), "authorization").data)
        buffer_printf(out, "authorization: Bearer %.*s\r\n", SLICE_PRINT(key));
    return !out->failed || problem_set(reader->problem, "out of memory");
}

static bool read_limits(struct reader *reader, const struct node *item, struct provider *provider)
{
    const char *timeout = take_text(reader, item, "timeout", "30");
    if (!slice_to_double(slice_of(timeout), &provider->timeout_s) ||
        !(provider->timeout_s >= 0.001 && provider->timeout_s <= 1e6))
        return problem_set(reader->problem, "timeout takes seconds, from 0.001 to 1000000");

    const char *retries = take_text(reader, item, "max_retries", "3");
    return (slice_to_unsigned(slice_of(retries), &provider->retries_max) &&
            provider->retries_max <= RETRIES_MAX) ||
           problem_set(reader->problem, "max_retries takes a number from 0 to %d", RETRIES_MAX);
}

static bool read_address(struct reader *reader, const struct node *item, struct url *url)
{
    const char *base = take_text(reader, item, "api_base", NULL);
    return base && url_parse(slice_of(base), url, reader->problem) &&
           tls_trust_as_outsider(url, &reader->providers->tls, reader->problem);
}

static bool read_provider(struct reader *reader, const struct node *item)
{
    struct providers *providers = reader->providers;
    if (!node_check_keys(
            item,
            "name, type, api_base, api_key_env_var, timeout, max_retries, custom_headers, "
            "models",
            &reader->line, reader->problem))
        return false;
    if (providers->count == PROVIDERS_MAX)
        return problem_set(reader->problem, "there are over %d providers", PROVIDERS_MAX);

    struct provider *provider = &providers->items[providers->count++];
    provider->name = take_text(reader, item, "name", NULL);
    const char *type = provider->name ? take_text(reader, item, "type", "openai") : NULL;
    if (!type)
        return false;
    if (strcasecmp(type, "openai") != 0)
        return problem_set(reader->problem, "type cannot be '%s': the only type is openai", type);

    return read_address(reader, item, &provider->url) && read_limits(reader, item, provider) &&
           read_headers(reader, item, &provider->headers) && read_models(reader, provider, item);
}

static bool read_root(struct reader *reader, const struct node *root)
{
    const struct node *list =
        root->kind == NODE_MAP ? take(reader, root, "external_providers") : NULL;
    if (!list || list->kind != NODE_LIST)
        return problem_set(reader->problem, "expected the key external_providers, with a list");
    NODE_EACH (item, list) {
        if (!read_provider(reader, item))
            return false;
    }
    return true;
}

struct providers *providers_load(const char *path, struct problem *problem)
{
    struct providers *providers = calloc(1, sizeof *providers);
    if (!providers) {
        problem_set(problem, "out of memory");
        return NULL;
    }

    struct reader reader = {providers, problem, .line = 1};
    providers->document.variables = VARIABLES_EXPANDED;
    if (document_load(&providers->document, path, problem) &&
        (read_root(&reader, providers->document.root) ||
         problem_locate(problem, path, reader.line)))
        return providers;
    providers_destroy(providers);
    return NULL;
}

void providers_destroy(struct providers *providers)
{
    if (!providers)
        return;
    for (size_t i = 0; i < providers->count; i++)
        buffer_free(&providers->items[i].headers);
    buffer_free(&providers->models);
    tls_context_destroy(providers->tls);
    document_free(&providers->document);
    free(providers);
}

const struct provider *providers_list(const struct providers *providers, size_t *count)
{
    *count = providers ? providers->count : 0;
    return providers ? providers->items : NULL;
}

struct provided_model *providers_models(const struct providers *providers, size_t *count)
{
    *count = providers ? providers->models.length / sizeof(struct provided_model) : 0;
    return providers ? (void *)providers->models.data : NULL;
}

const struct provided_model *providers_find(const struct providers *providers, struct slice name)
{
    size_t count;
    const struct provided_model *models = providers_models(providers, &count);
    for (size_t i = 0; i < count; i++) {
        if (slice_is(name, models[i].name) && !models[i].withdrawn)
            return &models[i];
    }
    return NULL;
}
