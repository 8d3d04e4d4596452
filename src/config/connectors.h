/* The choices of --kv-connector. For each, a file in proxy/connectors/ defines `connector_NAME`. */
#pragma once

/* clang-format off */
#define CONNECTORS(X) \
    X(nixl) \
    X(mooncake) \
    X(moriio)
/* clang-format on */

#define AS_CONNECTOR_CHOICE(name) "," #name
#define CONNECTOR_CHOICES &(CONNECTORS(AS_CONNECTOR_CHOICE))[1]
