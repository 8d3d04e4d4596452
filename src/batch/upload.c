/* POST /v1/files. Each part of the body is on the disk before the next is read. */
#include "batch/call.h"

#include "api/multipart.h"
#include "base/clock.h"
#include "base/json.h"
#include "batch/sql.h"

#include <fcntl.h>
#include <unistd.h>

/* All of the form but the file itself. */
#define FORM_BYTES_MAX MIB
enum {
    FIELD_BYTES_MAX = 64,
    FILENAME_BYTES_MAX = 1024,
};

enum field {
    FIELD_OTHER,
    FIELD_FILE,
    FIELD_PURPOSE,
    FIELD_ANCHOR,
    FIELD_SECONDS,
    FIELD_KINDS,
};

struct upload {
    struct multipart_stream form;
    enum field field;                  /* The one that is being read. */
    struct buffer values[FIELD_KINDS]; /* For the file, its name as a JSON string. */
    size_t received_bytes;
    bool is_last_part;
    bool is_kept;
};

static bool refuse_size(struct call *call)
{
    return call_fail(call, 413, "the file is too large: a batch's file may have %zu MiB",
                     INPUT_FILE_BYTES_MAX / MIB);
}

static void begin_field(struct call *call, const struct multipart_part *part)
{
    static const char *const names[FIELD_KINDS] = {"", "file", "purpose", "expires_after[anchor]",
                                                   "expires_after[seconds]"};
    struct upload *upload = call->upload;
    upload->field = FIELD_KINDS - 1;
    while (upload->field != FIELD_OTHER && !slice_is(part->name, names[upload->field]))
        upload->field--;
    buffer_clear(&upload->values[upload->field]);
    if (upload->field != FIELD_FILE)
        return;

    if (call->file >= 0) {
        call_fail(call, 400, "the form has more than one 'file'");
    } else if (!part->filename.data || part->filename.length > FILENAME_BYTES_MAX) {
        call_fail(call, 400,
                  "'file' must be a file with a name of at most %d bytes; with curl, -F file=@PATH",
                  FILENAME_BYTES_MAX);
    } else {
        json_write_string(&upload->values[FIELD_FILE], part->filename);
        store_make_id(call->id, "file-");
        call->file = store_open_file(call->store, call->id, O_WRONLY | O_CREAT | O_EXCL);
    }
}

static void add_content(struct call *call, struct slice content)
{
    struct upload *upload = call->upload;
    struct buffer *value = &upload->values[upload->field];
    if (upload->field != FIELD_FILE) {
        buffer_append(value, slice_first(content, FIELD_BYTES_MAX - value->length));
    } else if ((size_t)call->length + content.length > INPUT_FILE_BYTES_MAX) {
        refuse_size(call);
    } else if (call_check_room(call, content.length) &&
               store_write(call->store, call->file, call->length, content)) {
        call->length += (int64_t)content.length;
        call->store->uploading_bytes += content.length;

        /* Otherwise the last sync would hold up the results of running jobs. */
        if (!upload->is_last_part)
            sync_file_range(call->file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
    }
}

static bool check_share(struct call *call)
{
    return store_leaves_room(call->store, call->owner, 1) ||
           call_fail(call, 507,
                     "this tenant's files take more of the router's storage than would be left "
                     "for others; delete files or raise --file-storage-size");
}

static void keep_file(struct call *call)
{
    struct upload *upload = call->upload;
    struct slice purpose = buffer_slice(&upload->values[FIELD_PURPOSE]);
    int64_t life_s = 0;
    if (call->file < 0)
        call_fail(call, 400, "the form has no 'file'");
    if (purpose.length > 0 && !slice_is(purpose, "batch"))
        call_fail(call, 400, "'purpose' must be batch, since the router stores no other files");
    for (size_t i = 0; i < FIELD_KINDS; i++) {
        if (upload->values[i].failed)
            call_fail(call, 503, "the router is out of memory");
    }
    call_read_expiry(call, buffer_slice(&upload->values[FIELD_ANCHOR]),
                     buffer_slice(&upload->values[FIELD_SECONDS]), &life_s);
    if (call->status != 0 || !call_check_room(call, 0) || !check_share(call))
        return;

    store_sync(call->store, call->file);
    store_sync(call->store, call->store->files);
    upload->is_kept = sql_run(
        call->store, "INSERT INTO files VALUES (?1, ?2, ?3, 'batch', ?4, ?5, ?5 + ?6)",
        WITH(SQL_TEXT(call->id), SQL_TEXT(call->owner), SQL_BUFFER(&upload->values[FIELD_FILE]),
             SQL_NUMBER(call->length), SQL_NUMBER(clock_unix_s()), SQL_NUMBER(life_s)));
    call_write_file(call);
}

static void store_part(struct call *call)
{
    struct upload *upload = call->upload;
    struct multipart_part part;
    enum multipart_event event = MULTIPART_HEAD;
    while (call->status == 0 && !call->store->has_failed && event <= MULTIPART_CONTENT) {
        event = multipart_stream_next(&upload->form, &part);
        if (event == MULTIPART_HEAD)
            begin_field(call, &part);
        else if (event == MULTIPART_CONTENT)
            add_content(call, part.content);
    }

    if (event == MULTIPART_FAULT || (event == MULTIPART_MORE && upload->is_last_part))
        call_fail(call, 400, "the multipart request body is malformed: %s",
                  event == MULTIPART_MORE ? "it ends before its closing boundary"
                                          : upload->form.form.fault);
    else if (upload->received_bytes > (size_t)call->length + FORM_BYTES_MAX)
        call_fail(call, 413, "the form has over 1 MiB besides its 'file'");
    else if (upload->is_last_part)
        keep_file(call);
}

static void take_part(struct call *call);

static void ask_for_part(struct call *call)
{
    if (call->status != 0 || call->upload->is_last_part) {
        call_answer(call);
        return;
    }
    call->resume = take_part;
    http_exchange_read_on(call->exchange);
}

static void take_part(struct call *call)
{
    struct upload *upload = call->upload;
    const struct buffer *body = &http_exchange_request(call->exchange)->body;
    upload->is_last_part = !http_exchange_has_more_body(call->exchange);
    upload->received_bytes += body->length;
    if (!multipart_stream_add(&upload->form, buffer_slice(body)))
        call_fail(call, 503, "the router is out of memory");
    call_run(call, store_part, ask_for_part);
}

static void release_upload(struct call *call)
{
    struct upload *upload = call->upload;
    call->store->uploading_bytes -= (size_t)call->length;
    if (call->file >= 0 && !upload->is_kept)
        unlinkat(call->store->files, call->id, 0);

    multipart_stream_free(&upload->form);
    for (size_t i = 0; i < FIELD_KINDS; i++)
        buffer_free(&upload->values[i]);
    free(upload);
}

void batch_upload_file(struct proxy *proxy, struct http_exchange *exchange)
{
    struct call *call = call_begin(proxy, exchange, NULL);
    if (!call)
        return;

    const struct http_head *head = &http_exchange_request(exchange)->head;
    struct slice type = http_head_find(head, "content-type");
    if (!http_is_media_type(type, "multipart/form-data"))
        call_fail(call, 400, "the body must be a multipart/form-data form, with a 'file'");
    else if (http_head_find(head, "content-encoding").data)
        call_fail(call, 400, "an upload cannot have a Content-Encoding");
    else if (head->length > (int64_t)(INPUT_FILE_BYTES_MAX + FORM_BYTES_MAX))
        refuse_size(call);
    else
        call->upload = calloc(1, sizeof *call->upload);

    if (!call->upload) {
        call_fail(call, 503, "the router is out of memory");
        call_answer(call);
        return;
    }
    call->release = release_upload;
    multipart_stream_open(&call->upload->form, type);
    take_part(call);
}
