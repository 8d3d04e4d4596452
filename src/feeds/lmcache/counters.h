/* This feed's metrics. Causes and outcomes are string literals. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void lmcache_count_message(void);
void lmcache_count_dropped(const char *cause, size_t count);
void lmcache_count_gaps(bool repaired, size_t count);
void lmcache_count_reset(const char *cause);
void lmcache_count_workers(bool mapped, int64_t change);
