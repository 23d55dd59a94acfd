/* An intrusive hash table. Its user compares the keys, and owns the entries. Start with zeros. */
#ifndef EVLOOP_PLATFORM_HASH_H
#define EVLOOP_PLATFORM_HASH_H

#include "platform/config.h"

BEGIN_INTERNAL

typedef struct HashEntry {
  struct HashEntry *next;
  size_t hash;
} HashEntry;

typedef struct HashTable {
  HashEntry **buckets;
  size_t count, size;
} HashTable;

size_t hash_of_text(const char *text, size_t seed);

/* Returns false if there is no memory. */
bool hash_insert(HashTable *table, HashEntry *entry, size_t hash);
void hash_remove(HashTable *table, HashEntry *entry);

/* The next entry with this hash; the first if `previous` is NULL, and NULL at the end. */
HashEntry *hash_find(const HashTable *table, size_t hash, const HashEntry *previous);

void hash_free(HashTable *table);

END_INTERNAL

#endif
