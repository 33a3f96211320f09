// An arena (bump) allocator, whose memory is all freed at once, and growing lists that live in one.
// An arena has no lock, so only one thread may allocate from it at a time.
#ifndef OARLOCK_BASE_ARENA_H_
#define OARLOCK_BASE_ARENA_H_

#include <stdalign.h>
#include <string.h>

#include "base/error.h"

// The number of elements in an array.
#define OAR_COUNT(array) (sizeof(array) / sizeof *(array))

// Initialise an arena as {0}. When memory runs out, its functions return NULL or false and set
// `failed`. Code that can carry on without the memory may therefore check only once, at its end.
typedef struct {
  struct oar_arena_chunk *chunks;  // A linked list of the blocks taken from the heap.
  char *next;                      // The first unused byte of the current chunk.
  size_t room;   // The unused bytes from `next` on. It is a multiple of the alignment.
  size_t bytes;  // The total size of the chunks.
  bool failed;
} oar_arena;

// Allocates from a new chunk. Only oar_arena_allocate() calls this.
void *oar_arena_allocate_chunk(oar_arena *arena, size_t count, size_t size);

// Allocates `count` items of `size` bytes, zeroed and aligned for any type. A count of 0 gives a
// pointer that is not NULL.
static inline void *oar_arena_allocate(oar_arena *arena, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes >= arena->room) {
    return oar_arena_allocate_chunk(arena, count, size);
  }
  bytes = (bytes + alignof(max_align_t) - 1) & -alignof(max_align_t);
  arena->next += bytes;
  arena->room -= bytes;
  return arena->next - bytes;
}

// Copies `count` items of `size` bytes into the arena.
static inline void *oar_arena_copy(oar_arena *arena, const void *items, size_t count, size_t size) {
  void *copy = oar_arena_allocate(arena, count, size);
  if (copy && count) memcpy(copy, items, count * size);
  return copy;
}

// Copies a string into the arena. A NULL string gives NULL.
char *oar_arena_string(oar_arena *arena, const char *string);

// Formats a string in the arena.
OAR_PRINTF(2) char *oar_arena_printf(oar_arena *arena, const char *format, ...);

// Frees everything that was allocated, and leaves the arena empty and ready for reuse.
void oar_arena_free(oar_arena *arena);

// Allocates a zeroed array of `count` objects of a type.
#define OAR_NEW(arena, type, count) ((type *)oar_arena_allocate(arena, count, sizeof(type)))

// The type of a growing array in an arena. Initialise a list as {0}. Its items move when it grows,
// so pointers to them do not survive OAR_PUSH().
#define OAR_LIST(type)      \
  struct {                  \
    type *items;            \
    size_t count, capacity; \
  }

// Appends an item to a list. The result is false if memory ran out.
#define OAR_PUSH(arena, list, ...)                                              \
  ((list).count < (list).capacity ||                                            \
           oar_arena_grow(arena, &(list).items, (list).count, &(list).capacity, \
                          sizeof(__typeof__(*(list).items)))                    \
       ? ((list).items[(list).count] = (__VA_ARGS__), (list).count++, true)     \
       : false)

// Loops with `item` pointing at each item of a list. The list must not grow during the loop.
#define OAR_EACH(item, list)                                                                       \
  for (__typeof__(*(list).items) *item = (list).items; item && item < (list).items + (list).count; \
       item++)

// Makes room for one more item in an array of `count` items, doubling it if it is full.
// `items_address` is the address of the pointer to the array, which is updated if the array moves.
bool oar_arena_grow(oar_arena *arena, void *items_address, size_t count, size_t *capacity,
                    size_t size);

#endif  // OARLOCK_BASE_ARENA_H_
