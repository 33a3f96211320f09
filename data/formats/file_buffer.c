#include "data/formats/file_buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_CAPACITY = 16 << 10 };

static oar_error *changed(void) {
  return oar_errorf(OAR_ERROR_DATA, "the file changed while it was being read");
}

static oar_error *unreadable(void) { return oar_errorf(OAR_ERROR_IO, "cannot read: %m"); }

bool oar_file_buffer_was_written(const oar_file_buffer *contents, struct stat *status) {
  const struct stat before = *status;
  return fstat(contents->descriptor, status) != 0 || status->st_size != before.st_size ||
         status->st_mtim.tv_sec != before.st_mtim.tv_sec ||
         status->st_mtim.tv_nsec != before.st_mtim.tv_nsec;
}

oar_error *oar_file_buffer_check_unchanged(const oar_file_buffer *contents) {
  struct stat status = contents->status;
  return S_ISREG(status.st_mode) && oar_file_buffer_was_written(contents, &status) ? changed()
                                                                                   : NULL;
}

// Reads on until `capacity` bytes are held, or the file ends.
static oar_error *hold(oar_file_buffer *contents, size_t capacity) {
  char *larger = realloc(contents->bytes, capacity);
  if (!larger) return oar_out_of_memory();
  contents->bytes = larger;
  while (contents->held < capacity) {
    ssize_t count = TEMP_FAILURE_RETRY(
        read(contents->descriptor, larger + contents->held, capacity - contents->held));
    if (count < 0) return unreadable();
    if (!count) break;
    contents->held += (size_t)count;
  }
  return NULL;
}

// Closes the file if it succeeds. The size of a pipe shows only at its end.
static oar_error *hold_all(oar_file_buffer *contents) {
  size_t capacity = contents->size ? contents->size + 1 : FIRST_CAPACITY;
  for (;; capacity *= 2) {
    OAR_TRY(hold(contents, capacity));
    OAR_TRY(oar_file_buffer_check_unchanged(contents));
    if (contents->held < capacity) break;
  }
  contents->size = contents->held;
  close(contents->descriptor);
  return NULL;
}

// Takes an error, after which the contents are empty and the file is closed.
static oar_error *abandon(oar_file_buffer *contents, oar_error *error) {
  if (!error) return NULL;
  close(contents->descriptor);
  contents->size = contents->held = 0;
  return error;
}

static oar_error *hold_start_or_all(oar_file_buffer *contents) {
  if (fstat(contents->descriptor, &contents->status) != 0) return unreadable();
  if (S_ISREG(contents->status.st_mode)) contents->size = (size_t)contents->status.st_size;
  if (contents->size < OAR_LARGE_FILE_SIZE) return hold_all(contents);
  OAR_TRY(hold(contents, OAR_FILE_HEAD_SIZE));
  return oar_file_buffer_check_unchanged(contents);
}

oar_error *oar_file_buffer_open(const char *path, oar_file_buffer *contents) {
  *contents = (oar_file_buffer){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC)};
  if (contents->descriptor < 0) return oar_system_error(path, "open");
  return oar_error_prefix(abandon(contents, hold_start_or_all(contents)), "%s", path);
}

oar_error *oar_file_buffer_load(oar_file_buffer *contents) {
  return oar_file_buffer_is_partial(contents) ? abandon(contents, hold_all(contents)) : NULL;
}

oar_error *oar_file_buffer_read(const oar_file_buffer *contents, size_t offset, size_t size,
                                void *bytes) {
  if (offset + size <= contents->held) {
    memcpy(bytes, contents->bytes + offset, size);
    return NULL;
  }
  for (size_t done = 0; done < size;) {
    ssize_t count = TEMP_FAILURE_RETRY(
        pread(contents->descriptor, (char *)bytes + done, size - done, (off_t)(offset + done)));
    if (count <= 0) return count ? unreadable() : changed();
    done += (size_t)count;
  }
  return oar_file_buffer_check_unchanged(contents);
}

void oar_file_buffer_free(oar_file_buffer *contents) {
  if (oar_file_buffer_is_partial(contents)) close(contents->descriptor);
  free(contents->bytes);
  *contents = (oar_file_buffer){0};
}
