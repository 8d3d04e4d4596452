/* What a policy reads of a request. The router works out nothing that no policy in use needs. */
#pragma once

enum need {
    NEEDS_PROMPT = 1 << 0,
    NEEDS_CACHE = 1 << 1, /* Each candidate's cached tokens, from feeds and history. */
    NEEDS_FEED = 1 << 2,  /* The same from feeds alone, and it is worth a long wait. */
    NEEDS_NAMED_SESSION = 1 << 3,
    NEEDS_HASH_KEY = 1 << 4,
    NEEDS_CHAT_SESSION = 1 << 5,
    NEEDS_PRIORITY = 1 << 6, /* And the engine is told it. */
    NEEDS_RINGS = 1 << 7,
    NEEDS_OUTLINE = 1 << 8, /* The body is going to be edited. */
    NEEDS_SESSION_TABLE = 1 << 9,
    NEEDS_SESSION_HINTS = 1 << 10,
};
