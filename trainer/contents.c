#include "trainer/contents.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "proto/file_kind.h"
#include "proto/utf8.h"

// A mapped file must not be cut while it is in use, so smaller ones are not put at that risk.
enum { SMALLEST_MAPPED = 32 << 20, FIRST_CAPACITY = 16 << 10 };

static oar_error *read_all(gzFile file, const char *path, oar_contents *contents) {
  for (size_t capacity = FIRST_CAPACITY;; capacity *= 2) {
    char *larger = realloc((void *)contents->bytes, capacity);
    if (!larger) return oar_out_of_memory();
    contents->bytes = larger;
    contents->size += gzfread(larger + contents->size, 1, capacity - contents->size, file);
    if (contents->size < capacity) break;
  }
  int status;
  gzerror(file, &status);
  switch (status) {
    case Z_OK: return NULL;
    case Z_MEM_ERROR: return oar_out_of_memory();
    case Z_ERRNO: return oar_system_error(path, "read");
    case Z_BUF_ERROR:
      return oar_errorf(OAR_ERROR_DATA, "%s: cut short: its gzip stream does not end", path);
    default: return oar_errorf(OAR_ERROR_DATA, "%s: its gzip stream is damaged", path);
  }
}

static oar_error *map(int descriptor, size_t size, const char *path, oar_contents *contents) {
  void *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (bytes == MAP_FAILED) return oar_system_error(path, "map");
  *contents = (oar_contents){bytes, size, true};
  return NULL;
}

oar_error *oar_contents_open(const char *path, oar_contents *contents) {
  *contents = (oar_contents){0};
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return oar_system_error(path, "open");
  gzFile file = gzdopen(descriptor, "rb");  // It reads plain files too.
  if (!file) {
    close(descriptor);
    return oar_out_of_memory();
  }
  struct stat status;
  bool is_large = fstat(descriptor, &status) == 0 && status.st_size >= SMALLEST_MAPPED;
  oar_error *error = is_large && gzdirect(file)
                         ? map(descriptor, (size_t)status.st_size, path, contents)
                         : read_all(file, path, contents);
  gzclose_r(file);
  return error;
}

void oar_contents_free(oar_contents *contents) {
  if (contents->is_mapped) {
    munmap((void *)contents->bytes, contents->size);
  } else {
    free((void *)contents->bytes);
  }
  *contents = (oar_contents){0};
}

// ---- Spans --------------------------------------------------------------------------------------

bool oar_span_skip(oar_span *span, const char *prefix) {
  size_t size = strlen(prefix);
  if (span->size < size || memcmp(span->bytes, prefix, size) != 0) return false;
  span->bytes += size;
  span->size -= size;
  return true;
}

bool oar_span_take_line(oar_span *text, oar_span *line) {
  size_t size = 0;
  while (size < text->size && text->bytes[size] != '\n' && text->bytes[size] != '\r') size++;
  *line = (oar_span){text->bytes, size};
  *text = (oar_span){text->bytes + size, text->size - size};
  return oar_span_skip(text, "\r\n") || oar_span_skip(text, "\n") || oar_span_skip(text, "\r");
}

oar_error *oar_span_as_text(oar_span *span) {
  oar_span_skip(span, "\xef\xbb\xbf");
  oar_span rest = *span, line;
  for (size_t number = 1; rest.size; number++) {
    oar_span_take_line(&rest, &line);
    const char *fault = oar_string_fault(line.bytes, line.size);
    if (!fault) continue;
    const char *kind = oar_file_kind(span->bytes, span->size);
    if (kind) return oar_errorf(OAR_ERROR_DATA, "it is %s", kind);
    return oar_errorf(OAR_ERROR_DATA, "line %zu %s; save the file as UTF-8 text", number, fault);
  }
  return NULL;
}
