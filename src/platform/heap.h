/* Intrusive priority queues, as pairing heaps. A heap is a pointer to its first node, NULL when
 * empty. Adding takes constant time, and removing any node amortised logarithmic time. */
#ifndef EVLOOP_PLATFORM_HEAP_H
#define EVLOOP_PLATFORM_HEAP_H

#include "platform/config.h"

typedef struct HeapNode {
  struct HeapNode *child, *next;
  struct HeapNode *previous; /* of a first child, its parent; NULL if the node is in no heap */
} HeapNode;

typedef HeapNode *Heap;

typedef bool HeapOrder(HeapNode *a, HeapNode *b); /* whether `a` comes before `b` */

static inline bool heap_node_in_use(const HeapNode *node) { return node->previous != NULL; }

/* Adds a node with all that is under it. The first node is its own `previous`. */
static inline void heap_meld(Heap *heap, HeapNode *node, HeapOrder *before) {
  HeapNode *first = *heap && !before(node, *heap) ? *heap : node;
  HeapNode *other = first == node ? *heap : node;
  *heap = first->previous = first;
  first->next = NULL;
  if (!other) return;
  other->previous = first;
  other->next = first->child;
  if (other->next) other->next->previous = other;
  first->child = other;
}

static inline void heap_add(Heap *heap, HeapNode *node, HeapOrder *before) {
  node->child = NULL;
  heap_meld(heap, node, before);
}

/* The node's children are melded in pairs, and the pairs from last to first. */
static inline HeapNode *heap_remove(Heap *heap, HeapNode *node, HeapOrder *before) {
  HeapNode *previous = node->previous;
  *(node == *heap             ? heap
    : previous->child == node ? &previous->child
                              : &previous->next) = node->next;
  if (node->next) node->next->previous = previous;
  node->previous = NULL;
  Heap pairs = NULL, rest = NULL;
  for (HeapNode *pair, *next = node->child; (pair = next); pairs = pair) {
    HeapNode *second = pair->next;
    next = second ? second->next : NULL;
    if (second) heap_meld(&pair, second, before);
    pair->next = pairs;
  }
  for (HeapNode *pair; (pair = pairs); heap_meld(&rest, pair, before)) pairs = pair->next;
  if (rest) heap_meld(heap, rest, before);
  return node;
}

static inline HeapNode *heap_after(Heap heap, HeapNode *node) {
  if (node->child) return node->child;
  for (; node != heap && !node->next; node = node->previous)
    while (node->previous->child != node) node = node->previous;
  return node->next;
}

/* In no particular order. The body must not change the heap. */
#define HEAP_EACH(node, heap)                                                                      \
  for (HeapNode * (node) = (heap); (node); (node) = heap_after(heap, node))

#endif
