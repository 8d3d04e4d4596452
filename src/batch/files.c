/* The Files API, other than uploads. */
#include "batch/call.h"

#include "batch/sql.h"
#include "proxy/respond.h"

#include <fcntl.h>

#define CONTENT_PART_BYTES (256 * KIB)
enum {
    LISTED_FILES_MAX = 10000
};

#define FILE_OBJECT                                                                     \
    "json_object('id', id, 'object', 'file', 'bytes', bytes, 'created_at', created_at," \
    " 'expires_at', expires_at, 'filename', json(name), 'purpose', purpose, 'status',"  \
    " 'processed')"
#define OWN_FILES " FROM files WHERE owner = ?1 AND expires_at IS NOT NULL"
#define LISTED_FILES "SELECT id, " FILE_OBJECT OWN_FILES " AND ?4 IN ('', purpose)"

bool call_write_file(struct call *call)
{
    return sql_append(call->store, &call->reply, "SELECT " FILE_OBJECT OWN_FILES " AND id = ?2",
                      WITH(SQL_TEXT(call->owner), SQL_TEXT(call->id))) ||
           call_fail(call, 404, "no file has the id '%s'", call->id);
}

static void list_files(struct call *call)
{
    static const char oldest_first[] = LISTED_FILES " AND id > ?2 ORDER BY id LIMIT ?3";
    static const char newest_first[] =
        LISTED_FILES " AND (id < ?2 OR ?2 = '') ORDER BY id DESC LIMIT ?3";

    char storage[PATH_BYTES_MAX];
    struct slice order = query_find(slice_of(call->target), "order", storage);
    bool is_ascending = slice_is(order, "asc");
    if (order.length > 0 && !is_ascending && !slice_is(order, "desc"))
        call_fail(call, 400, "'order' must be asc or desc");
    else
        call_write_page(call, is_ascending ? oldest_first : newest_first,
                        query_find(slice_of(call->target), "purpose", storage), LISTED_FILES_MAX,
                        LISTED_FILES_MAX);
}

void batch_list_files(struct proxy *proxy, struct http_exchange *exchange)
{
    call_run(call_begin(proxy, exchange, NULL), list_files, call_answer);
}

static void delete_file(struct call *call)
{
    if (!call_write_file(call))
        return;

    buffer_clear(&call->reply);
    if (sql_append(call->store, &call->reply,
                   "SELECT id FROM jobs WHERE ended_at IS NULL AND input_file = ?",
                   WITH(SQL_TEXT(call->id)))) {
        call_fail(call, 409, "the file is the input of %.*s, which has not ended",
                  SLICE_PRINT(buffer_slice(&call->reply)));
        return;
    }
    store_remove_file(call->store, call->id);
    buffer_printf(&call->reply, "{\"id\":\"%s\",\"object\":\"file\",\"deleted\":true}", call->id);
}

void batch_delete_file(struct proxy *proxy, struct http_exchange *exchange)
{
    call_run(call_begin(proxy, exchange, ""), delete_file, call_answer);
}

static void read_part(struct call *call)
{
    size_t length = MIN((size_t)(call->length - call->offset), CONTENT_PART_BYTES);
    store_read(call->store, call->file, call->offset, length, &call->reply);
}

static void send_part(struct call *call);

static void ask_for_part(struct call *call)
{
    call_run(call, read_part, send_part);
}

static void send_part(struct call *call)
{
    struct slice part = buffer_slice(&call->reply);
    call->offset += (int64_t)part.length;
    if (call->status != 0) {
        http_reply_abort(call->exchange);
        call_end(call);
    } else if (call->offset == call->length ||
               slice_is(http_exchange_request(call->exchange)->method, "HEAD")) {
        http_reply_end(call->exchange, &part, 1);
        call_end(call);
    } else if (http_reply_write(call->exchange, &part, 1)) {
        ask_for_part(call);
    } else {
        call->resume = ask_for_part;
    }
}

static void open_content(struct call *call)
{
    if (!call_write_file(call))
        return;
    call->length =
        sql_number(call->store, "SELECT bytes FROM files WHERE id = ?", WITH(SQL_TEXT(call->id)));
    call->file = store_open_file(call->store, call->id, O_RDONLY);
    read_part(call);
}

static void send_head(struct call *call)
{
    if (call->status != 0) {
        call_answer(call);
        return;
    }
    buffer_append_text(http_exchange_headers(call->exchange),
                       "x-content-type-options: nosniff\r\n");
    respond_open(call->proxy, call->exchange, "application/octet-stream", (size_t)call->length);
    send_part(call);
}

static void describe_file(struct call *call)
{
    call_write_file(call);
}

void batch_get_file(struct proxy *proxy, struct http_exchange *exchange)
{
    if (slice_ends_with(http_exchange_request(exchange)->path, "/content"))
        call_run(call_begin(proxy, exchange, "content"), open_content, send_head);
    else
        call_run(call_begin(proxy, exchange, ""), describe_file, call_answer);
}
