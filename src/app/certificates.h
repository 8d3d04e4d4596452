/* The TLS contexts that the options ask for, kept as fresh as their files. On the control loop. */
#pragma once

#include "base/loop.h"
#include "config/options.h"
#include "net/tls_context.h"

/* Starts as all zeros. Either context is NULL if no option asks for it. */
struct certificates {
    struct tls_context *for_clients;
    struct tls_context *for_engines;
    struct alarm *alarm;
};

/* Call certificates_stop whatever the result, once nothing can make a connection. */
bool certificates_start(struct certificates *certificates, struct loop *loop,
                        const struct options *options, struct problem *problem);
void certificates_stop(struct certificates *certificates);

/* Reads the files again, changed or not. */
void certificates_reload(struct certificates *certificates);
