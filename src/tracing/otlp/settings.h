/* Where spans go and what goes with them, from both routers' flags and the OTEL_* variables. */
#pragma once

#include "base/url.h"
#include "config/options.h"
#include "tracing/context.h"

struct otlp_settings {
    bool uses_grpc;
    struct url url;         /* Owns its TLS context. */
    const char *path;       /* Follows the URL's own, over HTTP. */
    struct buffer headers;  /* Lines. They may hold credentials. */
    struct buffer resource; /* Encoded. */
    struct sampler sampler;
};

bool otlp_is_wanted(const struct options *options);

/* Starts from all zeros. Call otlp_settings_free whatever the result. */
bool otlp_settings_read(struct otlp_settings *settings, const struct options *options,
                        struct problem *problem);
void otlp_settings_free(struct otlp_settings *settings);
