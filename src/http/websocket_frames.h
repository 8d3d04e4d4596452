/* Finds where WebSocket frames end as their bytes pass. The two ends judge whether they are valid.
 */
#pragma once

#include "base/buffer.h"

enum websocket_code {
    WEBSOCKET_GOING_AWAY = 1001,
    WEBSOCKET_INTERNAL_ERROR = 1011,
    WEBSOCKET_RESTARTING = 1012,
    WEBSOCKET_TRY_LATER = 1013,
    WEBSOCKET_BAD_GATEWAY = 1014,
};

/* Follows one direction of a connection. Starts as all zeros. */
struct frame_reader {
    unsigned char
        start[16];       /* The present frame's header, and the first two bytes of its payload. */
    uint64_t position;   /* Within that frame, so zero between frames. */
    bool is_in_text;     /* The latest message that has begun is text. */
    bool has_closed;     /* A whole close frame has passed. */
    uint16_t close_code; /* Zero if that frame gave none. */
};

/* A part of a text message, as it is on the wire: a client's is masked. */
struct frame_text {
    struct slice bytes;
    bool ends_message;
};

/* Takes bytes from `rest`, up to the end of the present frame, and returns the text among them. */
struct frame_text frame_reader_take(struct frame_reader *reader, struct slice *rest);

/* A frame for a server is masked with `mask`, and one for a client has NULL. */
void frame_write_close(struct buffer *out, enum websocket_code code, const char *reason,
                       const unsigned char mask[4]);
