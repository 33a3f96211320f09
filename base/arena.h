// Memory that is freed all at once, and growing lists within it.
#ifndef OARLOCK_BASE_ARENA_H_
#define OARLOCK_BASE_ARENA_H_

#include "base/error.h"

#define OAR_COUNT(array) (sizeof(array) / sizeof *(array))

// Starts as {0}. Every function returns NULL, or false, when memory runs out, and sets `failed`,
// so that code which can carry on without the memory may check once, at its end.
typedef struct {
  struct oar_arena_chunk *chunks;
  char *next;
  size_t room;
  size_t bytes;  // Of all chunks.
  bool failed;
} oar_arena;

// Zeroed, and aligned for any type. Not NULL for a count of 0.
void *oar_arena_allocate(oar_arena *arena, size_t count, size_t size);
void *oar_arena_copy(oar_arena *arena, const void *items, size_t count, size_t size);
char *oar_arena_string(oar_arena *arena, const char *string);  // NULL stays NULL.
OAR_PRINTF(2) char *oar_arena_printf(oar_arena *arena, const char *format, ...);
void oar_arena_free(oar_arena *arena);

#define OAR_NEW(arena, type, count) ((type *)oar_arena_allocate(arena, count, sizeof(type)))

// A list starts as {0}. Its items move when it grows.
#define OAR_LIST(type)      \
  struct {                  \
    type *items;            \
    size_t count, capacity; \
  }

// Appends an item, and is false if memory ran out.
#define OAR_PUSH(arena, list, ...)                                          \
  (oar_arena_grow(arena, &(list).items, (list).count, &(list).capacity,     \
                  sizeof(__typeof__(*(list).items)))                        \
       ? ((list).items[(list).count] = (__VA_ARGS__), (list).count++, true) \
       : false)

// Loops with `item` pointing at each item of a list, which must not grow meanwhile.
#define OAR_EACH(item, list)                                                                       \
  for (__typeof__(*(list).items) *item = (list).items; item && item < (list).items + (list).count; \
       item++)

// Makes room for one more item in the array that `items_address` points to.
bool oar_arena_grow(oar_arena *arena, void *items_address, size_t count, size_t *capacity,
                    size_t size);

#endif  // OARLOCK_BASE_ARENA_H_
