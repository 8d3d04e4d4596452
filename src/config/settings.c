/* Writes out the settings in force, with every secret hidden. */
#include "config/spec.h"

#include "base/json.h"

static void write_setting(const struct options *options, enum option option, struct buffer *out)
{
    const struct option_spec *spec = &option_specs[option];
    const struct option_origin *origin = &options->origins[option];

    option_write_key(out, spec->flag);
    buffer_append_text(out, ": ");
    if (spec->is_secret)
        buffer_append_text(out, "(hidden)");
    else
        spec->kind->write(option_field(options, option), out);

    if (origin->line)
        buffer_printf(out, "  # line %zu of the file", origin->line);
    else if (origin->name)
        buffer_printf(out, "  # %s", origin->name);
    buffer_append_byte(out, '\n');
}

void options_write_settings(const struct options *options, bool wants_defaults, struct buffer *out)
{
    static const struct options unset;
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        const struct option_spec *spec = &option_specs[option];
        bool is_set = options->given[option] || options->origins[option].name;
        bool has_value = spec->initial || !option_is_same(options, &unset, option);
        if (wants_defaults ? !is_set && has_value : is_set && !spec->is_idle && !spec->is_lacking)
            write_setting(options, option, out);
    }
}

static void write_joined(const struct strings *strings, struct buffer *out)
{
    struct buffer joined = {0};
    for (size_t i = 0; i < strings->count; i++)
        buffer_printf(&joined, "%s%s", i > 0 ? "," : "", strings->items[i]);
    json_write_string(out, buffer_slice(&joined));
    out->failed |= joined.failed;
    buffer_free(&joined);
}

void options_write_dynamic_config(const struct options *options, struct buffer *out)
{
    static const struct {
        const char *key;
        enum option option;
        bool shows_default;
    } members[] = {
        {"callbacks", OPTION_callbacks},
        {"decode_model_labels", OPTION_decode_labels},
        {"k8s_label_selector", OPTION_k8s_selector},
        {"k8s_namespace", OPTION_k8s_namespace},
        {"k8s_port", OPTION_k8s_port},
        {"prefill_model_labels", OPTION_prefill_labels},
        {"routing_logic", OPTION_policy, true},
        {"service_discovery", OPTION_service_discovery, true},
        {"session_key", OPTION_session_key},
        {"static_aliases", OPTION_aliases},
        {"static_backend_health_check_interval", OPTION_deep_probe_interval_s, true},
        {"static_backend_health_check_timeout_seconds", OPTION_deep_probe_timeout_s, true},
        {"static_backend_health_checks", OPTION_deep_probes, true},
        {"static_backends", OPTION_static_backends},
        {"static_model_labels", OPTION_static_labels},
        {"static_model_types", OPTION_static_model_types},
        {"static_models", OPTION_static_models},
    };

    for (size_t i = 0; i < COUNT_OF(members); i++) {
        enum option option = members[i].option;
        const struct option_kind *kind = option_specs[option].kind;
        buffer_printf(out, "%c\"%s\":", i > 0 ? ',' : '{', members[i].key);
        if (!options->given[option] && !members[i].shows_default)
            buffer_append_text(out, "null");
        else if (kind == &option_kind_list)
            write_joined(option_field(options, option), out);
        else
            kind->write(option_field(options, option), out);
    }
    buffer_append_byte(out, '}');
}
