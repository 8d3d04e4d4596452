/*
 * How far a replica has read in the log, and where the log should begin. The store can bound a
 * stream only by its number of entries, so its readers, who see their sizes, bound it in bytes.
 */
#pragma once

#include "base/slice.h"

enum {
    LOG_SECTIONS = 16
};

/* The store's clock when it took the entry, and a count within that millisecond. */
struct entry_id {
    uint64_t unix_ms;
    uint64_t sequence;
};

struct entry_id_text {
    char text[48];
};

bool entry_id_read(struct slice text, struct entry_id *id);
struct entry_id_text entry_id_write(struct entry_id id);
bool entry_id_precedes(struct entry_id left, struct entry_id right);

/* All zeros is the start of the log. */
struct log_cursor {
    struct entry_id last;
    struct entry_id section_ends[LOG_SECTIONS];
    size_t section_count;
    size_t section_bytes; /* The size of the section that is still open. */
};

/* Notes an entry. True means that those before `first_kept` should go, to stay in `bytes_max`. */
bool log_cursor_advance(struct log_cursor *cursor, struct entry_id id, size_t bytes,
                        size_t bytes_max, struct entry_id *first_kept);
