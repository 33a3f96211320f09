// Keeps every allocation in a linked list, so that all can be freed at once.
#include "cli/memory.h"

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE_BYTES = 64 };

typedef struct allocation {
  struct allocation *next;
  alignas(CACHE_LINE_BYTES) char bytes[];
} allocation;

static allocation *allocations;

_Noreturn void cli_out_of_memory(void) {
  fputs("out of memory\n", stderr);
  exit(EXIT_FAILURE);
}

void *cli_allocate(size_t count, size_t size) {
  size_t bytes;
  bool is_too_large = __builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX;
  void *memory;
  if (is_too_large || posix_memalign(&memory, alignof(allocation), sizeof(allocation) + bytes)) {
    double gibibytes = (double)count * (double)size / (1 << 30);
    fprintf(stderr, "out of memory: cannot allocate %.3g GiB\n", gibibytes);
    exit(EXIT_FAILURE);
  }
  allocation *added = memory;
  added->next = allocations;
  allocations = added;
  return memset(added->bytes, 0, bytes);
}

void cli_free_all(void) {
  while (allocations) {
    allocation *next = allocations->next;
    free(allocations);
    allocations = next;
  }
}

char *cli_vformat(const char *format, va_list arguments) {
  char *text;
  int length = vasprintf(&text, format, arguments);
  if (length < 0) cli_out_of_memory();
  char *copy = cli_allocate((size_t)length + 1, 1);
  memcpy(copy, text, (size_t)length + 1);
  free(text);
  return copy;
}

char *cli_format(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = cli_vformat(format, arguments);
  va_end(arguments);
  return text;
}
