#include "batch/input_file.h"

#include "api/inspection.h"
#include "base/json.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

enum {
    ID_SLOTS = 1 << 17,
    ORDER_BLOCKS_MAX = 64, /* Blocks grow with depth, so these cover about 150 KB of one text. */
    MODEL_BYTES_MAX = 512,
};

enum member {
    MEMBER_CUSTOM_ID,
    MEMBER_METHOD,
    MEMBER_URL,
    MEMBER_BODY,
    MEMBER_COUNT,
};

/* Returns false. `parameter` may be NULL. */
PRINTF_LIKE(4)
static bool reject(struct input_file *file, const char *code, const char *parameter,
                   const char *format, ...)
{
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);

    struct buffer *out = &file->errors;
    buffer_append_text(out, file->error_count++ > 0 ? ",{" : "{");
    json_add_text(out, "code", slice_of(code));
    json_add_number(out, "line", file->line_number > 0 ? (double)file->line_number : (double)NAN);
    json_add_text(out, "message", buffer_slice(&message));
    json_add_text(out, "param", slice_of(parameter));
    buffer_append_byte(out, '}');
    buffer_free(&message);
    file->has_given_up |= file->error_count == INPUT_ERRORS_MAX;
    return false;
}

static bool parse_line(struct input_file *file, struct slice text, struct json *root)
{
    bool is_first = input_file_count(file) == 0 && file->error_count == 0;
    if (is_first && (slice_starts_with(text, "\xff\xfe") || slice_starts_with(text, "\xfe\xff") ||
                     memchr(text.data, '\0', MIN(text.length, 2)))) {
        file->has_given_up = true;
        return reject(file, "invalid_json_line", NULL,
                      "the file is in UTF-16, or is not text; save it as UTF-8");
    }
    if (is_first && (slice_starts_with(text, "[") || slice_is(text, "{"))) {
        file->has_given_up = true;
        return reject(file, "invalid_json_line", NULL,
                      "the file must be JSON Lines: one whole object on each line, with no "
                      "brackets around the objects and no commas between them");
    }

    struct problem problem;
    enum json_status status = json_parse(text, root, &problem);
    file->has_no_memory |= status == JSON_NO_MEMORY;
    if (status != JSON_OK)
        return reject(file, "invalid_json_line", NULL, "the line is not valid JSON: %s",
                      problem.message);
    return json_type(*root) == JSON_OBJECT ||
           reject(file, "invalid_json_line", NULL, "the line must be a JSON object");
}

static bool check_request(struct input_file *file, const struct json *members)
{
    struct json body = members[MEMBER_BODY];
    if (json_is_set(members[MEMBER_METHOD]) && !json_string_is(members[MEMBER_METHOD], "POST"))
        return reject(file, "invalid_method", "method", "'method' must be POST");
    if (json_is_set(members[MEMBER_URL]) &&
        !json_string_is(members[MEMBER_URL], file->endpoint->route))
        return reject(file, "mismatched_endpoint", "url", "'url' must be the batch's endpoint, %s",
                      file->endpoint->route);
    if (json_type(body) != JSON_OBJECT)
        return reject(file, "invalid_request", "body", "'body' must be a JSON object");
    if (json_is_true(json_get(body, "stream")))
        return reject(file, "invalid_request", "body.stream", "a batch cannot stream its replies");
    if (json_is_true(json_get(body, "background")))
        return reject(file, "invalid_request", "body.background",
                      "a batch cannot leave its responses to the engine's background");
    return true;
}

/* A model without engines would otherwise hold up the lines for all other models. */
static bool check_model(struct input_file *file, struct json value)
{
    struct buffer storage = {0};
    struct buffer model = {0};
    struct slice name = json_string(value, &storage);
    bool is_usable = name.length <= MODEL_BYTES_MAX;
    if (name.data && is_usable)
        json_write_string(&model, name);
    if (input_file_count(file) == 0)
        buffer_append(&file->model, buffer_slice(&model));
    bool is_same = slice_equal(buffer_slice(&model), buffer_slice(&file->model));
    file->has_no_memory |= storage.failed || model.failed;
    buffer_free(&storage);
    buffer_free(&model);

    if (!is_usable)
        return reject(file, "invalid_request", "body.model", "the model's name is over %d bytes",
                      MODEL_BYTES_MAX);
    return is_same || reject(file, "mismatched_model", "body.model",
                             "the model differs from that of line %u, and a batch has one model",
                             input_file_line(file, 0)->number);
}

/* Returns the free slot for the id in the table of ids, or NULL if the id will not do. */
static uint32_t *check_id(struct input_file *file, struct json value, uint64_t *hash)
{
    struct buffer storage = {0};
    struct slice id = json_string(value, &storage);
    bool is_usable = id.length > 0 && id.length <= CUSTOM_ID_BYTES_MAX;
    *hash = hash_bytes(id, file->id_seed);
    file->has_no_memory |= storage.failed;
    buffer_free(&storage);
    if (!is_usable || json_has_lone_surrogate(value)) {
        reject(file, "invalid_custom_id", "custom_id",
               "'custom_id' must be a string of 1 to %d bytes of Unicode text",
               CUSTOM_ID_BYTES_MAX);
        return NULL;
    }

    size_t slot = *hash % ID_SLOTS;
    for (; file->ids[slot] != 0; slot = (slot + 1) % ID_SLOTS) {
        const struct input_line *other = input_file_line(file, file->ids[slot] - 1);
        if (other->id_hash == *hash) {
            reject(file, "duplicate_custom_id", "custom_id",
                   "line %u has the same 'custom_id', and each must be unique", other->number);
            return NULL;
        }
    }
    return &file->ids[slot];
}

static struct slice find_no_header(struct slice headers, const char *name)
{
    (void)headers;
    (void)name;
    return NO_SLICE;
}

/*
 * Sorting by the hashes of a prompt's blocks walks the tree of all prefixes depth first. Two bytes
 * of each will do: prompts that collide in one block are parted again by the next.
 */
static void note_order(struct input_file *file, struct slice body)
{
    static const struct options options = {.priority_field = "priority"};
    struct inspection_input input = {
        .endpoint = file->endpoint,
        .format = BODY_JSON,
        .body = body,
        .find_header = find_no_header,
        .options = &options,
        .seed = KEY_SEED_FIXED,
        .needs = NEEDS_PROMPT,
    };

    /* A body that is refused here is refused again when it runs, and that is then its result. */
    struct inspection inspection;
    struct problem unused;
    inspect_body(&input, &inspection, &unused);
    for (size_t i = 0; i < MIN(inspection.key.count, ORDER_BLOCKS_MAX); i++) {
        uint16_t bits = (uint16_t)hash_chain(inspection.key.blocks[i].hash, inspection.key.salt);
        BUFFER_PUSH(&file->orders, bits);
    }
    inspection_free(&inspection);
}

static void read_line(struct input_file *file, struct slice whole)
{
    static const struct slice names[MEMBER_COUNT] = {JSON_NAME("custom_id"), JSON_NAME("method"),
                                                     JSON_NAME("url"), JSON_NAME("body")};
    struct slice text = whole;
    slice_skip(&text, "\xef\xbb\xbf");
    text = slice_trim(text);

    struct json root = {0};
    if (text.length == 0 || !parse_line(file, text, &root))
        return;
    if (input_file_count(file) == INPUT_LINES_MAX) {
        file->has_given_up = true;
        reject(file, "too_many_tasks", NULL, "the file has over %d requests", INPUT_LINES_MAX);
        return;
    }

    struct json members[MEMBER_COUNT];
    json_pick(root, names, MEMBER_COUNT, members);
    struct input_line line = {.number = file->line_number};
    uint32_t *slot = check_id(file, members[MEMBER_CUSTOM_ID], &line.id_hash);
    if (!slot || !check_request(file, members) ||
        !check_model(file, json_get(members[MEMBER_BODY], "model")))
        return;

    struct slice id = json_text(members[MEMBER_CUSTOM_ID]);
    struct slice body = json_text(members[MEMBER_BODY]);
    line.id_offset = (uint32_t)(file->offset + (size_t)(id.data - whole.data));
    line.id_length = (uint32_t)id.length;
    line.body_offset = (uint32_t)(file->offset + (size_t)(body.data - whole.data));
    line.body_length = (uint32_t)body.length;
    line.order_offset = (uint32_t)file->orders.length;
    note_order(file, body);
    line.order_length = (uint32_t)file->orders.length - line.order_offset;

    BUFFER_PUSH(&file->lines, line);
    if (!file->lines.failed)
        *slot = (uint32_t)input_file_count(file);
}

/* Takes what precedes the next CR or LF, which is all of the piece if it has neither. */
static struct slice take_line(struct slice *piece)
{
    size_t length = 0;
    while (length < piece->length && piece->data[length] != '\n' && piece->data[length] != '\r')
        length++;
    struct slice text = slice_first(*piece, length);
    *piece = slice_after(*piece, length);
    return text;
}

static void end_line(struct input_file *file)
{
    file->line_number++;
    read_line(file, buffer_slice(&file->unfinished));
    file->offset += file->unfinished.length + 1;
    buffer_clear(&file->unfinished);
}

void input_file_read(struct input_file *file, struct slice piece)
{
    if (!file->ids) {
        file->ids = calloc(ID_SLOTS, sizeof *file->ids);
        file->id_seed = random_seed();
        file->has_no_memory |= !file->ids;
    }

    while (piece.length > 0 && !file->has_given_up && !file->has_no_memory) {
        if (file->follows_return)
            file->offset += slice_skip(&piece, "\n");
        struct slice text = take_line(&piece);
        if (file->unfinished.length + text.length > INPUT_LINE_BYTES_MAX) {
            file->line_number++;
            file->has_given_up = true;
            reject(file, "line_too_long", NULL, "the line is over %zu MiB",
                   INPUT_LINE_BYTES_MAX / MIB);
            return;
        }

        buffer_append(&file->unfinished, text);
        file->has_no_memory |= file->unfinished.failed;
        file->follows_return = slice_skip(&piece, "\r");
        if (file->follows_return || slice_skip(&piece, "\n"))
            end_line(file);
    }
}

static int compare_lines(const void *left, const void *right, void *context)
{
    const struct input_line *one = left;
    const struct input_line *other = right;
    const char *orders = buffer_slice(context).data;
    int order = slice_compare((struct slice){orders + one->order_offset, one->order_length},
                              (struct slice){orders + other->order_offset, other->order_length});
    return order != 0 ? order : (int)one->number - (int)other->number;
}

void input_file_finish(struct input_file *file)
{
    if (!file->has_given_up && !file->has_no_memory)
        end_line(file);
    if (input_file_count(file) == 0 && file->error_count == 0) {
        file->line_number = 0;
        reject(file, "empty_file", NULL, "the file has no requests");
    }
    json_done();

    file->has_no_memory |=
        file->lines.failed || file->model.failed || file->errors.failed || file->orders.failed;
    if (file->error_count == 0 && !file->has_no_memory)
        qsort_r(file->lines.data, input_file_count(file), sizeof(struct input_line), compare_lines,
                &file->orders);
}

void input_file_free(struct input_file *file)
{
    buffer_free(&file->lines);
    buffer_free(&file->model);
    buffer_free(&file->errors);
    buffer_free(&file->unfinished);
    buffer_free(&file->orders);
    free(file->ids);
    *file = (struct input_file){0};
}
