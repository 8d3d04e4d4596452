/*
 * What is created on one engine and later named by its id: where requests and replies put that id,
 * and how to ask an engine whether it holds the object.
 */
#pragma once

#include "api/endpoint.h"
#include "api/fields.h"

struct object_type {
    const char *noun; /* For messages. */

    /* The text that precedes the id in the reply that creates one. NULL if no reply is read. */
    const char *reply_member;

    /*
     * A GET of `path`, a slash, the id and `path_ending` shows the object. If `path` is NULL, no
     * engine can be asked, and the id itself decides which engine holds the object.
     */
    const char *path;
    const char *path_ending;
    bool shows_failure_as_error; /* That GET gets a server error if the job has failed. */

    /*
     * The id is a name that a client chose, in any case of letters. Several engines may have an
     * object of that name, or have it built in, and a GET of `path` alone lists the names.
     */
    bool is_listed_by_name;

    /* The member in which a request that creates one may give the id, or NULL. */
    const char *naming_member;
};

extern const struct object_type object_types[OBJECT_KIND_COUNT];

/* These three find the id that a request names. It is empty if the request names none. */
struct slice object_id_in_path(const struct endpoint *endpoint, struct slice method,
                               struct slice path);
struct json object_id_in_json(const struct endpoint *endpoint, struct json root,
                              const struct fields *fields);
bool object_id_is_form_part(const struct endpoint *endpoint, struct slice part_name);

/* The id of the object that a reply has created, from the start of that reply; or absent. */
struct slice object_id_in_reply(enum object_kind kind, struct slice text);

/* The model that wrote a stored response, from the start of a reply that shows it; or absent. */
struct slice object_model_in_reply(struct slice text);

/* The same in every replica. Objects of different kinds do not share ids. */
uint64_t object_hash(enum object_kind kind, struct slice id);

/* Whether an engine can be asked for the object. An id goes into a path only if it is plain. */
bool object_can_be_asked_for(enum object_kind kind, struct slice id);
void object_write_question(enum object_kind kind, struct slice id, struct buffer *path);

enum object_answer {
    OBJECT_HELD,
    OBJECT_MAYBE_HELD, /* The engine gave an error that seems to be about the object itself. */
    OBJECT_BUILT_IN,
    OBJECT_NOT_HELD,
    OBJECT_UNANSWERED,
};

/* What an engine's reply to that question means. Only a list of names needs its `body`. */
enum object_answer object_read_answer(enum object_kind kind, struct slice id, int status,
                                      struct slice body);
