/* Asks each provider once for its models, and withdraws the configured ones that it lacks. */
#pragma once

#include "base/loop.h"
#include "proxy/providers/providers.h"

struct provider_listing;

/* Belongs to `loop`, and borrows `providers`. NULL means out of memory. */
struct provider_listing *provider_listing_start(struct loop *loop, struct providers *providers);
void provider_listing_stop(struct provider_listing *listing); /* Accepts NULL. */
