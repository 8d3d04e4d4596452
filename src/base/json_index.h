/* The vectorised half of the JSON reader: the project's only door to simdjson. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum json_index_status {
    JSON_INDEX_OK,
    JSON_INDEX_EMPTY,
    JSON_INDEX_BAD_UTF8,
    JSON_INDEX_BAD_STRING,
    JSON_INDEX_NO_MEMORY,
};

/*
 * Lists the offset of every bracket, colon, comma and start of a string or scalar, followed by one
 * entry holding `length`. The list belongs to this thread until its next call, and may be changed.
 */
enum json_index_status json_index(const char *text, size_t length, uint32_t **offsets,
                                  size_t *count);

/* Gives back this thread's list if an unusually long text made it large. */
void json_index_shrink(void);

bool utf8_is_valid(const char *text, size_t length);

#ifdef __cplusplus
}
#endif
