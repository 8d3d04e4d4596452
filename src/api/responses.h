/* Where the Responses API names a response that an engine has stored. */
#pragma once

#include "base/slice.h"

#define RESPONSES_PATH "/v1/responses"

/* The id in a request to get, delete or cancel one, or to list its input; else absent. */
struct slice response_id_in_path(struct slice method, struct slice path);

/* The first id in a reply or in its opening event, which is the response's own; or absent. */
struct slice response_id_in_reply(struct slice text);

/* Whether it can stand in a path as it is. */
bool response_id_is_plain(struct slice id);
