/* Tenants' usage, for the metrics and the status. These run on a helper thread. */
#pragma once

#include "metrics/metrics.h"
#include "tenants/registry.h"

/* The readings borrow names from the tenants, so keep the list until they have been written. */
void tenants_read_metrics(const struct tenant_list *list, struct readings *readings);

/* Adds members to an object. Needs the settings' lock. */
void tenants_write_status(const struct tenant_list *list, struct buffer *out);
