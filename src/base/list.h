/* A circular, intrusive list. A link that is in no list points at itself. */
#pragma once

#include "base/macros.h"

#include <stdbool.h>

struct list {
    struct list *previous;
    struct list *next;
};

/* The body may remove the current link, and no other. */
#define LIST_EACH(link, head)                                                          \
    for (struct list *link = (head)->next, *link##_after = link->next; link != (head); \
         link = link##_after, link##_after = link->next)

static inline void list_init(struct list *list)
{
    list->previous = list;
    list->next = list;
}

static inline bool list_is_empty(const struct list *list)
{
    return list->next == list;
}

/* Puts `link` just before `position`, which for a head means last. */
static inline void list_append(struct list *position, struct list *link)
{
    link->previous = position->previous;
    link->next = position;
    position->previous->next = link;
    position->previous = link;
}

static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}
