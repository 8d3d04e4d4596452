/* Reads the path and the query of a request target. */
#pragma once

#include "base/slice.h"

enum {
    PATH_BYTES_MAX = 2048
};

/*
 * The path of a request target as a server would understand it: no query, escapes decoded, and no
 * empty, "." or ".." segments. Absent if it is no path, or too long for `storage`.
 */
struct slice path_normalise(struct slice target, char storage[PATH_BYTES_MAX]);

/*
 * What follows the first `depth` segments of a target that path_normalise took. Escapes are decoded
 * and nothing else is changed, since a URL or a model's name may hold "//".
 */
struct slice path_parameter(struct slice target, size_t depth, char storage[PATH_BYTES_MAX]);

/* The decoded value of the target's last query parameter of that name, cut to fit; or absent. */
struct slice query_find(struct slice target, const char *name, char storage[PATH_BYTES_MAX]);
