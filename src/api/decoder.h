/* Where each API puts things in its stream of events. events.h tells the kinds of event apart. */
#pragma once

#include <stdbool.h>

struct decoder {
    /* The member in which some events wrap the whole reply so far, usage included. May be NULL. */
    const char *envelope;

    bool has_closing_event;
    bool names_error_events; /* Its clients expect errors in Anthropic's shape. */
};

/* Chats and completions share the first. The last is for any other reply. */
extern const struct decoder decoder_completions, decoder_responses, decoder_messages, decoder_plain;
