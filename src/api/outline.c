#include "api/outline.h"

#include "base/invariant.h"

enum {
    EDITS_MAX = 32
};

struct member {
    struct slice name; /* Between its quotes. */
    struct slice value;
};

static const struct member *members_of(const struct outline *outline, size_t *count)
{
    *count = outline->members.length / sizeof(struct member);
    return (const void *)outline->members.data;
}

bool outline_read(struct outline *outline, struct slice text, struct json object)
{
    *outline = (struct outline){.text = text, .inside = json_text(object).data + 1};

    struct json name;
    struct json value;
    size_t count = 0;
    for (struct json_cursor at = json_members(object); json_next_member(&at, &name, &value);) {
        if (++count > OUTLINE_MEMBERS_MAX)
            return false;
        struct member member = {json_raw_string(name), json_text(value)};
        BUFFER_PUSH(&outline->members, member);
    }
    return !outline->members.failed;
}

void outline_free(struct outline *outline)
{
    buffer_free(&outline->members);
    *outline = (struct outline){0};
}

static bool is_named(const struct member *member, const char *name)
{
    struct buffer storage = {0};
    bool equal = slice_is(json_unescape(member->name, &storage), name);
    buffer_free(&storage);
    return equal;
}

struct slice outline_get(const struct outline *outline, const char *name)
{
    size_t count;
    const struct member *members = members_of(outline, &count);
    while (count-- > 0) {
        if (is_named(&members[count], name))
            return members[count].value;
    }
    return NO_SLICE;
}

static void add_part(struct splice *splice, struct slice part)
{
    if (part.length > 0)
        BUFFER_PUSH(&splice->parts, part);
    splice->length += part.length;
}

/* Makes a part of what `added` has gained since `start`. Its room was reserved, so it stays. */
static void add_own_part(struct splice *splice, size_t start)
{
    add_part(splice, slice_after(buffer_slice(&splice->added), start));
}

static size_t find_edit(const struct member *member, const struct edit *edits, size_t count)
{
    size_t position = 0;
    while (position < count && !is_named(member, edits[position].name))
        position++;
    return position;
}

static void apply_edits(struct splice *splice, const struct outline *outline,
                        const struct edit *edits, size_t edit_count)
{
    size_t count;
    const struct member *members = members_of(outline, &count);
    bool applied[EDITS_MAX] = {0};
    const char *copied = outline->text.data; /* All before this has been dealt with. */
    const char *end = outline->inside;       /* Of the member before. */
    bool any_kept = false;

    for (size_t i = 0; i < count; end = slice_end(members[i++].value)) {
        const struct member *member = &members[i];
        size_t edit = find_edit(member, edits, edit_count);
        if (edit == edit_count) {
            any_kept = true;
        } else if (edits[edit].value.data && !applied[edit]) {
            add_part(splice, slice_between(copied, member->value.data));
            size_t start = splice->added.length;
            buffer_append(&splice->added, edits[edit].value);
            add_own_part(splice, start);
            copied = slice_end(member->value);
            applied[edit] = any_kept = true;
        } else {
            /* A member goes with the comma before it, or if it is first, the one after. */
            add_part(splice, slice_between(copied, MAX(copied, end)));
            copied = any_kept || i + 1 == count ? slice_end(member->value)
                                                : members[i + 1].name.data - 1;
        }
    }
    add_part(splice, slice_between(copied, end));

    size_t start = splice->added.length;
    for (size_t i = 0; i < edit_count; i++) {
        if (applied[i] || !edits[i].value.data)
            continue;
        buffer_printf(&splice->added, "%s\"%s\":", any_kept ? "," : "", edits[i].name);
        buffer_append(&splice->added, edits[i].value);
        any_kept = true;
    }
    add_own_part(splice, start);
    add_part(splice, slice_between(end, slice_end(outline->text)));
}

/* Only a body that repeats a name over and over needs this. */
static void flatten(struct splice *splice)
{
    struct buffer whole = {0};
    splice_write(splice, &whole);
    splice_free(splice);
    splice->added = whole;
    add_own_part(splice, 0);
}

bool splice_make(struct splice *splice, const struct outline *outline, const struct edit *edits,
                 size_t count)
{
    INVARIANT(count <= EDITS_MAX);
    splice_free(splice);

    size_t room = 0;
    for (size_t i = 0; i < count; i++)
        room += strlen(edits[i].name) + edits[i].value.length + sizeof ",\"\":";
    if (count == 0)
        add_part(splice, outline->text);
    else if (buffer_reserve(&splice->added, room))
        apply_edits(splice, outline, edits, count);

    if (splice->parts.length > SPLICE_PARTS_MAX * sizeof(struct slice))
        flatten(splice);
    return !splice->parts.failed && !splice->added.failed;
}

void splice_write(const struct splice *splice, struct buffer *out)
{
    size_t count;
    const struct slice *parts = splice_parts(splice, &count);
    out->failed |= splice->parts.failed || splice->added.failed;
    for (size_t i = 0; i < count; i++)
        buffer_append(out, parts[i]);
}

void splice_free(struct splice *splice)
{
    buffer_free(&splice->parts);
    buffer_free(&splice->added);
    splice->length = 0;
}

void object_write_edited(struct buffer *out, struct json object, const struct edit *edits,
                         size_t count)
{
    static const char empty[] = "{}";
    struct outline outline = {.text = slice_of(empty), .inside = empty + 1};
    struct splice splice = {0};

    if (json_type(object) == JSON_OBJECT && !outline_read(&outline, json_text(object), object))
        out->failed = true;
    splice_make(&splice, &outline, edits, count);
    splice_write(&splice, out);
    splice_free(&splice);
    outline_free(&outline);
}
