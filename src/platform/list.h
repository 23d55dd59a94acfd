/* Intrusive lists. A list is a pointer to its first link, NULL when empty; the links form a ring,
 * so both ends are at hand. A link that is in no list has a NULL `next`. */
#ifndef EVLOOP_PLATFORM_LIST_H
#define EVLOOP_PLATFORM_LIST_H

#include "platform/config.h"

typedef struct Link {
  struct Link *next, *previous;
} Link;

typedef Link *List;

static inline bool link_in_use(const Link *link) { return link->next != NULL; }

static inline void list_append(List *list, Link *link) {
  Link *first = *list;
  if (!first) {
    *list = link->next = link->previous = link;
    return;
  }
  link->next = first;
  link->previous = first->previous;
  first->previous->next = link;
  first->previous = link;
}

static inline void list_prepend(List *list, Link *link) {
  list_append(list, link);
  *list = link;
}

static inline void list_remove(List *list, Link *link) {
  if (link->next == link) {
    *list = NULL;
  } else {
    link->next->previous = link->previous;
    link->previous->next = link->next;
    if (*list == link) *list = link->next;
  }
  link->next = NULL;
}

/* Removes the link if it is in use. */
static inline void list_discard(List *list, Link *link) {
  if (link_in_use(link)) list_remove(list, link);
}

static inline Link *list_pop(List *list) {
  Link *first = *list;
  if (first) list_remove(list, first);
  return first;
}

static inline Link *list_after(List list, const Link *link) {
  return link->next == list ? NULL : link->next;
}

/* The body must not remove links. */
#define LIST_EACH(link, list) for (Link * (link) = (list); (link); (link) = list_after(list, link))

#endif
