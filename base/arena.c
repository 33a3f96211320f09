// A bump allocator over a list of chunks. An allocation takes the next bytes of the current
// chunk. If it does not fit there and is large, it gets a chunk to itself.
#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/text.h"

// Chunks start small, because many arenas stay so. They double up to DOUBLING_LIMIT, and then grow
// by a fraction of the arena's size, up to LARGEST_CHUNK.
enum {
  FIRST_CHUNK = 4 << 10,
  DOUBLING_LIMIT = 32 << 10,
  GROWTH_DIVISOR = 16,
  HUGE_PAGE = 2 << 20,
  LARGEST_CHUNK = 16 * HUGE_PAGE,
};

struct oar_arena_chunk {
  struct oar_arena_chunk *next;
  alignas(max_align_t) char bytes[];
};

static char *add_chunk(oar_arena *arena, size_t size) {
  struct oar_arena_chunk *chunk = calloc(1, sizeof *chunk + size);
  if (!chunk) {
    arena->failed = true;
    return NULL;
  }
  // Ask for huge pages. Without them, page faults take much of the time of building a large graph.
  size_t to_boundary = -(uintptr_t)chunk % HUGE_PAGE;
  if (size >= to_boundary + HUGE_PAGE) {
    madvise((char *)chunk + to_boundary, size - to_boundary, MADV_HUGEPAGE);
  }
  arena->bytes += size;
  chunk->next = arena->chunks;
  arena->chunks = chunk;
  return chunk->bytes;
}

static size_t next_chunk_size(const oar_arena *arena) {
#ifdef __SANITIZE_ADDRESS__
  (void)arena;
  return 0;  // Each allocation gets its own chunk, so that ASan sees an overrun.
#else
  size_t size = arena->bytes < DOUBLING_LIMIT ? FIRST_CHUNK + arena->bytes
                                              : DOUBLING_LIMIT + arena->bytes / GROWTH_DIVISOR;
  return size < LARGEST_CHUNK ? size & -alignof(max_align_t) : LARGEST_CHUNK;
#endif
}

void *oar_arena_allocate_chunk(oar_arena *arena, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2) {
    arena->failed = true;
    return NULL;
  }
  size_t room = next_chunk_size(arena);
  bool is_large = bytes >= room / 4;
  if (is_large) return add_chunk(arena, bytes);

  char *fresh = add_chunk(arena, room);
  if (!fresh) return NULL;
  arena->next = fresh;
  arena->room = room;
  return oar_arena_allocate(arena, count, size);
}

char *oar_arena_string(oar_arena *arena, const char *string) {
  return string ? oar_arena_copy(arena, string, strlen(string) + 1, 1) : NULL;
}

char *oar_arena_printf(oar_arena *arena, const char *format, ...) {
  oar_text text = {0};
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(&text, format, arguments);
  va_end(arguments);
  if (text.failed) arena->failed = true;
  char *string = text.failed ? NULL : oar_arena_string(arena, text.data);
  oar_text_free(&text);
  return string;
}

bool oar_arena_grow(oar_arena *arena, void *items_address, size_t count, size_t *capacity,
                    size_t size) {
  if (count < *capacity) return true;
  size_t larger = count ? 2 * count : 4;
  void *items;
  memcpy(&items, items_address, sizeof items);
  void *moved = oar_arena_allocate(arena, larger, size);
  if (!moved) return false;
  if (count) memcpy(moved, items, count * size);
  memcpy(items_address, &moved, sizeof moved);
  *capacity = larger;
  return true;
}

void oar_arena_free(oar_arena *arena) {
  // The struct may itself live in one of the chunks, so it is reset before they are freed.
  struct oar_arena_chunk *chunk = arena->chunks;
  *arena = (oar_arena){0};
  while (chunk) {
    struct oar_arena_chunk *next = chunk->next;
    free(chunk);
    chunk = next;
  }
}
