#include "replicas/log_cursor.h"

#include <stdio.h>

/* About what the store spends on an entry besides its bytes. */
enum {
    ENTRY_OVERHEAD_BYTES = 32
};

bool entry_id_read(struct slice text, struct entry_id *id)
{
    return slice_to_unsigned(slice_cut(&text, '-'), &id->unix_ms) &&
           slice_to_unsigned(text, &id->sequence);
}

struct entry_id_text entry_id_write(struct entry_id id)
{
    struct entry_id_text written;
    snprintf(written.text, sizeof written.text, "%llu-%llu", (unsigned long long)id.unix_ms,
             (unsigned long long)id.sequence);
    return written;
}

bool entry_id_precedes(struct entry_id left, struct entry_id right)
{
    return left.unix_ms != right.unix_ms ? left.unix_ms < right.unix_ms
                                         : left.sequence < right.sequence;
}

bool log_cursor_advance(struct log_cursor *cursor, struct entry_id id, size_t bytes,
                        size_t bytes_max, struct entry_id *first_kept)
{
    size_t section_bytes_max = bytes_max / LOG_SECTIONS;
    cursor->last = id;
    cursor->section_bytes += bytes + ENTRY_OVERHEAD_BYTES;

    /* A large entry ends several sections. */
    bool is_full = false;
    for (; cursor->section_bytes >= section_bytes_max; cursor->section_bytes -= section_bytes_max) {
        cursor->section_ends[cursor->section_count++ % LOG_SECTIONS] = id;
        is_full = cursor->section_count >= LOG_SECTIONS;
    }
    *first_kept = cursor->section_ends[cursor->section_count % LOG_SECTIONS];
    return is_full;
}
