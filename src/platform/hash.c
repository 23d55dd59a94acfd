#include "platform/hash.h"

#include <stdlib.h>

/* FNV-1a. */
size_t hash_of_text(const char *text, size_t seed) {
  uint64_t hash = 0xcbf29ce484222325U ^ seed;
  for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 0x100000001b3U;
  return (size_t)(hash ^ hash >> 32);
}

static HashEntry **bucket_of(const HashTable *table, size_t hash) {
  return &table->buckets[hash & (table->size - 1)];
}

static void link_entry(HashTable *table, HashEntry *entry) {
  HashEntry **bucket = bucket_of(table, entry->hash);
  entry->next = *bucket;
  *bucket = entry;
}

static bool grow(HashTable *table) {
  HashTable larger = {.count = table->count, .size = table->size ? table->size * 2 : 16};
  larger.buckets = (HashEntry **)calloc(larger.size, sizeof(HashEntry *));
  if (!larger.buckets) return false;
  for (size_t i = 0; i < table->size; i++) {
    for (HashEntry *entry = table->buckets[i], *next; entry; entry = next) {
      next = entry->next;
      link_entry(&larger, entry);
    }
  }
  hash_free(table);
  *table = larger;
  return true;
}

bool hash_insert(HashTable *table, HashEntry *entry, size_t hash) {
  if (table->count == table->size && !grow(table)) return false;
  entry->hash = hash;
  link_entry(table, entry);
  table->count++;
  return true;
}

void hash_remove(HashTable *table, HashEntry *entry) {
  HashEntry **place = bucket_of(table, entry->hash);
  while (*place != entry) place = &(*place)->next;
  *place = entry->next;
  table->count--;
}

HashEntry *hash_find(const HashTable *table, size_t hash, const HashEntry *previous) {
  if (!table->count) return NULL;
  HashEntry *entry = previous ? previous->next : *bucket_of(table, hash);
  while (entry && entry->hash != hash) entry = entry->next;
  return entry;
}

void hash_free(HashTable *table) {
  free((void *)table->buckets);
  *table = (HashTable){0};
}
