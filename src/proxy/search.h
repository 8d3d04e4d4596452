/* Asks engines which of them holds an object. Private to this folder. */
#pragma once

#include "proxy/request.h"

struct search_result {
    struct engine *holder; /* Borrowed from the search, or NULL. */
    struct slice model;    /* As the holder names it, or empty. Borrowed from the search. */
    bool is_confirmed;     /* The holder has shown the object, and not only an error about it. */
    bool is_everywhere;    /* The object is built in, or every engine has a copy. */
    bool is_in_doubt;      /* An engine that could hold the object has not answered. */
};

/* The last call, in which the request may destroy the search. */
typedef void search_done(struct request *request, struct search_result result);

/* Borrows `id`, and begins on a later turn of the loop. NULL means out of memory. */
struct search *search_create(struct request *request, struct slice id, search_done *done);
void search_destroy(struct search *search); /* Accepts NULL. */

/* False means out of memory. */
bool search_ask(struct search *search, struct engine *engine);
