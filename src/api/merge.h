/* Makes a decode engine's reply read as if that engine had done the prefill too. */
#pragma once

#include "api/usage.h"

/*
 * A decode engine counts the whole prompt as cached. Appends `text`, a whole reply or whole events,
 * with the prefill's figure instead. `form` says where usage stands in the text. False means that
 * there is no usage, and nothing was appended.
 */
bool merge_usage(struct slice text, const struct usage_reader *form, const struct usage *prefill,
                 struct buffer *out);

/* Appends the whole decode reply, with the prompt's log probabilities from the prefill reply. */
void merge_logprobs(struct slice prefill, struct slice decode, struct buffer *out);
