/* How the load asks an engine to leave a stream open. Every proxy passes max_tokens on. */
#pragma once

enum {
    HELD_STREAM_TOKENS = 100001
};
