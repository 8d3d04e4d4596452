/* Finds a request's session ids and priority. Private to this folder. */
#pragma once

#include "api/fields.h"
#include "api/inspection.h"

/* `root` and `fields` are empty if the body is not JSON. */
void session_find(const struct inspection_input *input, struct json root,
                  const struct fields *fields, struct session *session);

/* A hash of the id that the client has given to the whole conversation, or zero. */
uint64_t session_find_conversation(const struct inspection_input *input, struct json root,
                                   const struct fields *fields);

void priority_find(const struct inspection_input *input, struct json root, struct routing_key *key);
