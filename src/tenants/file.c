/* Reads the tenants file. No message quotes a key. */
#include "tenants/listing.h"

#include "config/document.h"
#include "config/spec.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

/* clang-format off */
#define SETTING(kind, field, key, ...) \
    OPTION_SPEC(struct tenant_settings, kind, field, key, NULL, NULL, __VA_ARGS__)
#define LIMIT(limit, key) \
    SETTING(integer, limits.of[LIMIT_##limit], key, .minimum = 1, .maximum = 1e14)
static const struct option_spec setting_specs[] = {
    SETTING(number, weight, "weight", .minimum = 0.001, .maximum = 1e6)
    LIMIT(REQUESTS_PER_MINUTE, "requests_per_minute")
    LIMIT(TOKENS_PER_MINUTE, "tokens_per_minute")
    LIMIT(TOKENS_PER_DAY, "tokens_per_day")
    LIMIT(CONCURRENT_REQUESTS, "max_concurrent_requests")
    SETTING(seconds, objectives.ttft_s, "ttft_objective", .minimum = 0.001)
    SETTING(seconds, objectives.tpot_s, "tpot_objective", .minimum = 0.001)
    SETTING(toggle, isolates_cache, "isolate_cache", .minimum = 0)
};
/* clang-format on */

static const char *const other_members[] = {"name",    "keys",  "key_sha256",
                                            "expires", "class", "models"};

/* It reads on after a fault, since a key's revocation must not wait on one. The first is told. */
struct reader {
    struct tenant_listing *listing;
    const char *name;
    struct problem *problem;
    bool has_failed;
};

PRINTF_LIKE(3)
static void refuse(struct reader *reader, const struct node *node, const char *format, ...)
{
    if (reader->has_failed)
        return;
    reader->has_failed = true;

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reader->problem->message, sizeof reader->problem->message, format, arguments);
    va_end(arguments);
    problem_locate(reader->problem, reader->name, node->line);
}

static struct slice text_of(const struct node *node)
{
    return slice_trim(slice_of(node->text));
}

static bool is_one_word(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if ((unsigned char)text.data[i] < ' ' || strchr(WORD_SEPARATORS, text.data[i]))
            return false;
    }
    return text.length > 0;
}

/* A date alone is the start of that day, and a time without a zone is in UTC. */
static bool read_moment(const char *text, double *unix_s)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (rest && rest[0] && strchr("Tt ", rest[0]))
        rest = strptime(rest + 1, "%H:%M", &parts);
    if (rest && rest[0] == ':')
        rest = strptime(rest, ":%S", &parts);
    if (rest && rest[0] == '.')
        rest += 1 + strspn(rest + 1, "0123456789");
    if (rest && rest[0])
        rest = strptime(rest, "%z", &parts);

    int day = parts.tm_mday;
    long offset_s = parts.tm_gmtoff;
    *unix_s = (double)(timegm(&parts) - offset_s);
    return rest && !rest[0] && parts.tm_mday == day && parts.tm_year >= 70;
}

static double read_expiry(struct reader *reader, const struct node *map, double latest_unix_s)
{
    const struct node *node = node_find(map, "expires");
    double unix_s = INFINITY;
    if (!node || (node->text && read_moment(node->text, &unix_s)))
        return MIN(unix_s, latest_unix_s);
    refuse(reader, node, "expires takes a date or a time, such as 2030-01-31 or 2030-01-31T17:00Z");
    return latest_unix_s;
}

static void add_key(struct reader *reader, const struct node *node, bool is_digest,
                    double expires_unix_s)
{
    struct tenant_key key = {.expires_unix_s = expires_unix_s, .line = (uint32_t)node->line};
    struct slice text = text_of(node);
    struct problem fault;
    const struct tenant_key *twin = NULL;

    if (is_digest && !key_digest_read(text, &key.digest))
        refuse(reader, node, "key_sha256 takes 64 hexadecimal digits, as `kvroute keygen` prints");
    else if (!is_digest && !key_check(text, &fault))
        refuse(reader, node, "%s", fault.message);
    else if (!is_digest && !is_one_word(text))
        refuse(reader, node, "a key with a comma, quote or bracket must be given as key_sha256");
    else if ((!is_digest && !key_digest_make(text, &key.digest)) ||
             (!(twin = tenant_listing_find_key(reader->listing, &key.digest)) &&
              !tenant_listing_add_key(reader->listing, key)))
        refuse(reader, node, "out of memory");
    if (twin)
        refuse(reader, node, "this key is on line %u too", twin->line);
}

static void read_key(struct reader *reader, const struct node *item, bool is_digest,
                     double expires_unix_s)
{
    if (item->kind != NODE_MAP) {
        add_key(reader, item, is_digest, expires_unix_s);
        return;
    }

    size_t count = 0;
    expires_unix_s = read_expiry(reader, item, expires_unix_s);
    NODE_EACH (member, item) {
        bool has_digest = strcmp(member->key, "key_sha256") == 0;
        if (has_digest || strcmp(member->key, "key") == 0) {
            add_key(reader, member, has_digest, expires_unix_s);
            count++;
        } else if (strcmp(member->key, "expires") != 0) {
            refuse(reader, member, "a key's map takes only key or key_sha256, and expires");
        }
    }
    if (count != 1)
        refuse(reader, item, "a key's map needs either key or key_sha256");
}

/* One value may stand for a list of one. */
static const struct node *first_value(const struct node *member)
{
    return member->kind == NODE_LIST ? member->first : member;
}

static const struct node *next_value(const struct node *member, const struct node *item)
{
    return member->kind == NODE_LIST ? item->next : NULL;
}

static void read_keys(struct reader *reader, const struct node *member, double expires_unix_s)
{
    if (!member || member->kind == NODE_NULL)
        return;
    for (const struct node *item = first_value(member); item; item = next_value(member, item))
        read_key(reader, item, strcmp(member->key, "key_sha256") == 0, expires_unix_s);
}

static void read_models(struct reader *reader, const struct node *member,
                        struct tenant_settings *settings)
{
    settings->has_model_list = true;
    for (const struct node *item = first_value(member); item; item = next_value(member, item)) {
        if (text_of(item).length == 0 || strchr(item->text, ','))
            refuse(reader, item, "models takes a list of names, such as [first, second]");
        else if (!buffer_push_slice(&settings->models, text_of(item)))
            refuse(reader, item, "out of memory");
    }
}

static void read_class(struct reader *reader, const struct node *member,
                       struct tenant_settings *settings)
{
    for (enum tenant_class class = CLASS_INTERACTIVE; class <= CLASS_BACKGROUND; class ++) {
        if (slice_is_caseless(text_of(member), tenant_class_name(class))) {
            settings->class = class;
            return;
        }
    }
    refuse(reader, member, "class must be interactive, standard or background");
}

/* A slip of indentation can turn a key into a member's name, so only a near miss is quoted. */
static void refuse_member(struct reader *reader, const struct node *member)
{
    struct buffer names = {0};
    bool is_near_miss = false;
    if (strcmp(member->key, "<<") == 0)
        refuse(reader, member, "YAML's merge key '<<' is not read, so write each setting out");
    for (size_t i = 0; i < COUNT_OF(other_members) + COUNT_OF(setting_specs); i++) {
        const char *name = i < COUNT_OF(other_members)
                               ? other_members[i]
                               : setting_specs[i - COUNT_OF(other_members)].flag;
        buffer_printf(&names, "%s%s", i > 0 ? ", " : "", name);
        is_near_miss |= option_name_distance(slice_of(member->key), slice_of(name)) <= 3;
    }
    refuse(reader, member, "unknown setting%s%.40s%s; a tenant has these: %.*s",
           is_near_miss ? " '" : "", is_near_miss ? member->key : "", is_near_miss ? "'" : "",
           SLICE_PRINT(buffer_slice(&names)));
    buffer_free(&names);
}

static void read_setting(struct reader *reader, const struct node *member,
                         struct tenant_settings *settings)
{
    for (size_t i = 0; i < COUNT_OF(other_members); i++) {
        if (strcmp(member->key, other_members[i]) == 0)
            return;
    }
    for (const struct option_spec *spec = setting_specs;
         spec < setting_specs + COUNT_OF(setting_specs); spec++) {
        if (strcmp(member->key, spec->flag) != 0)
            continue;
        struct problem fault;
        if (!member->text)
            refuse(reader, member, "%s takes a single value", spec->flag);
        else if (!spec->kind->parse(spec, text_of(member), (char *)settings + spec->offset, &fault))
            refuse(reader, member, "%s is not valid: %s", spec->flag, fault.message);
        return;
    }
    refuse_member(reader, member);
}

static struct tenant_settings *read_settings(struct reader *reader, const struct node *item)
{
    struct tenant_settings *settings = tenant_settings_create();
    if (!settings)
        return NULL;
    NODE_EACH (member, item) {
        if (strcmp(member->key, "class") == 0)
            read_class(reader, member, settings);
        else if (strcmp(member->key, "models") == 0)
            read_models(reader, member, settings);
        else
            read_setting(reader, member, settings);
    }
    return settings;
}

static void read_tenant(struct reader *reader, const struct node *item)
{
    const struct node *named = node_find(item, "name");
    if (!named) {
        refuse(reader, item, "a tenant needs a name, as in '- name: search'");
        return;
    }
    struct slice name = text_of(named);
    if (!is_one_word(name) || name.length > TENANT_NAME_BYTES_MAX) {
        refuse(reader, named,
               "a name is one word of at most %d bytes, without spaces, commas, quotes or brackets",
               TENANT_NAME_BYTES_MAX);
        return;
    }
    const struct tenant_entry *twin = tenant_listing_find(reader->listing, name);
    if (twin)
        refuse(reader, named, "the tenant %.*s is on line %u too", SLICE_PRINT(name), twin->line);

    struct tenant_settings *settings = read_settings(reader, item);
    if (!settings || !tenant_listing_add(reader->listing, name, settings, named->line)) {
        refuse(reader, item, "out of memory");
        return;
    }

    size_t keys_before = reader->listing->keys.length;
    double expires_unix_s = read_expiry(reader, item, INFINITY);
    read_keys(reader, node_find(item, "keys"), expires_unix_s);
    read_keys(reader, node_find(item, "key_sha256"), expires_unix_s);
    if (slice_is(name, OTHER_TENANTS) && reader->listing->keys.length > keys_before)
        refuse(reader, named, "the entry '*' is for --tenant-header, and cannot have keys");
}

static void read_root(struct reader *reader, const struct node *root)
{
    const struct node *list = node_find(root, "tenants");
    if (!list || list->kind != NODE_LIST) {
        refuse(reader, list ? list : root, "expected 'tenants:', and a list under it");
        return;
    }
    NODE_EACH (member, root) {
        if (member != list)
            refuse(reader, member,
                   "only 'tenants' may stand at the top; is the indentation right?");
    }

    size_t count = 0;
    NODE_EACH (item, list) {
        if (++count > TENANTS_LISTED_MAX) {
            refuse(reader, item, "there are over %d tenants", TENANTS_LISTED_MAX);
            return;
        }
        read_tenant(reader, item);
    }
}

bool tenant_listing_parse(struct tenant_listing *listing, struct slice bytes, const char *name,
                          struct problem *problem)
{
    struct document document = {VARIABLES_EXPANDED};
    struct reader reader = {listing, name, problem};
    listing->is_given = true;
    reader.has_failed = !document_parse(&document, bytes, name, problem);
    if (!reader.has_failed)
        read_root(&reader, document.root);
    document_free(&document);
    return !reader.has_failed;
}

bool tenant_listing_load(struct tenant_listing *listing, const char *path, struct problem *problem)
{
    struct buffer bytes = {0};
    bool is_valid = document_read_file(path, &bytes, problem) &&
                    tenant_listing_parse(listing, buffer_slice(&bytes), path, problem);
    buffer_free(&bytes);
    return is_valid;
}
