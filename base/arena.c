// A bump allocator over a list of chunks. An allocation takes the next bytes of the current
// chunk. If it does not fit there and is large, it gets a chunk to itself.
#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/text.h"

#ifdef __SANITIZE_ADDRESS__
enum { CHUNK_SIZE = 0 };  // Each allocation gets its own chunk, so that ASan sees an overrun.
#else
enum { CHUNK_SIZE = 32 * 1024 };
#endif

// Each new chunk is larger by a fraction of the arena's size so far, up to LARGEST_CHUNK.
enum { GROWTH_DIVISOR = 8, HUGE_PAGE = 2 << 20, LARGEST_CHUNK = 16 * HUGE_PAGE };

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

void *oar_arena_allocate_chunk(oar_arena *arena, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2) {
    arena->failed = true;
    return NULL;
  }
  bool is_large = 4 * bytes + 1 > CHUNK_SIZE;  // At least a quarter of a chunk.
  if (is_large) return add_chunk(arena, bytes);

  size_t room = (CHUNK_SIZE + arena->bytes / GROWTH_DIVISOR) & -alignof(max_align_t);
  if (room > LARGEST_CHUNK) room = LARGEST_CHUNK;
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
