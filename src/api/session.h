/* Finds a request's session ids and priority. Private to this folder. */
#pragma once

#include "api/fields.h"
#include "api/inspection.h"

/* `root` and `fields` are empty if the body is not JSON. */
void session_find(const struct inspection_input *input, struct json root,
                  const struct fields *fields, struct session *session);
void priority_find(const struct inspection_input *input, struct json root, struct routing_key *key);
