/* What clients of vllm-project/router's program scheduling say of their sessions. */
#pragma once

#include "api/inspection.h"

/* Call this last, because it may parse a string and so end the life of the body's values. */
void session_hints_find(const struct inspection_input *input, struct json root,
                        struct session *session);
