#include "api/decoder.h"

const struct decoder decoder_completions = {.has_closing_event = true};
const struct decoder decoder_responses = {"response", .has_closing_event = true};
const struct decoder decoder_messages = {"message", .has_closing_event = true,
                                         .names_error_events = true};
const struct decoder decoder_plain = {0};
