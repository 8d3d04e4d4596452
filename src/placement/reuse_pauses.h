/*
 * Learns how long a cached prompt is worth keeping. Agents return within seconds, and evicting one
 * costs a whole prefill; most other prompts never return. All of it needs the placement lock.
 */
#pragma once

#include "fleet/traffic.h"

/* A request has ended, and left this many tokens in a cache of `cache_tokens`. */
void pauses_note_end(struct reuse_pauses *pauses, double tokens, double cache_tokens);

/*
 * A request has come for tokens that had been idle this long, whether or not they were kept. The
 * pause is infinite, of either sign, if another request still uses them.
 */
void pauses_note_return(struct reuse_pauses *pauses, double tokens, double pause_s);

/*
 * The idle time up to which a block is likely to be used again soon. Soon is measured by
 * `refill_s`, the time that an engine takes to prefill its whole cache. Zero means that it never
 * is.
 */
double pauses_keep_s(const struct reuse_pauses *pauses, double refill_s);
