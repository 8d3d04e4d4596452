#include "api/edits.h"

#include "base/invariant.h"

void edits_set(struct edits *edits, const char *name, struct slice value)
{
    INVARIANT(edits->count < EDIT_LIST_MAX);
    edits->items[edits->count++] = (struct edit){name, value};
}

void edits_remove(struct edits *edits, const char *name)
{
    edits_set(edits, name, NO_SLICE);
}

struct buffer *edits_compose(struct edits *edits, const char *name)
{
    edits_set(edits, name, SLICE("null"));
    return &edits->composed[edits->count - 1];
}

static bool settle(struct edits *edits)
{
    bool whole = true;
    for (size_t i = 0; i < edits->count; i++) {
        if (edits->composed[i].length > 0)
            edits->items[i].value = buffer_slice(&edits->composed[i]);
        whole &= !edits->composed[i].failed;
    }
    return whole;
}

static void release(struct edits *edits)
{
    for (size_t i = 0; i < edits->count; i++)
        buffer_free(&edits->composed[i]);
    edits->count = 0;
}

bool edits_splice(struct edits *edits, const struct outline *outline, struct splice *splice)
{
    bool made = settle(edits) && splice_make(splice, outline, edits->items, edits->count);
    release(edits);
    return made;
}

void edits_write(struct edits *edits, struct slice object, struct buffer *out)
{
    struct json root;
    out->failed |= !settle(edits) || json_parse(object, &root, NULL) == JSON_NO_MEMORY;
    if (!out->failed)
        object_write_edited(out, root, edits->items, edits->count);
    release(edits);
}

struct slice text_member(struct slice object, const char *name)
{
    struct json root;
    json_parse(object, &root, NULL);
    return json_text(json_get(root, name));
}

const struct slice *text_items(struct slice array, struct buffer *storage, size_t *count)
{
    struct json root;
    struct json item;
    json_parse(array, &root, NULL);
    for (struct json_cursor at = json_items(root); json_next_item(&at, &item);) {
        struct slice text = json_text(item);
        BUFFER_PUSH(storage, text);
    }
    *count = storage->length / sizeof(struct slice);
    return (const void *)storage->data;
}
