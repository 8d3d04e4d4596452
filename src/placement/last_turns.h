/*
 * Where each session's latest prompt lies, so that its blocks can stop counting as worth keeping
 * once its client says that the session has ended. All of it needs the placement lock.
 */
#pragma once

#include "cache/history.h"

enum {
    LAST_TURNS_MAX = 1 << 14 /* Sessions that share a slot displace each other. */
};

/* Starts as all zeros. */
struct last_turns {
    struct last_turn {
        uint64_t session_id;
        struct holder holder;
        uint64_t stamp;
        uint32_t tokens;
    } slots[LAST_TURNS_MAX];
};

static inline struct last_turn *last_turns_slot(struct last_turns *turns, uint64_t session_id)
{
    return &turns->slots[(session_id >> 32) % LAST_TURNS_MAX];
}

/* Forgets the session's turn, and returns it. All zeros means that there was none. */
static inline struct last_turn last_turns_take(struct last_turns *turns, uint64_t session_id)
{
    struct last_turn *slot = last_turns_slot(turns, session_id);
    struct last_turn turn = {0};
    if (slot->session_id == session_id)
        SWAP(turn, *slot);
    return turn;
}
