// Reading a file into memory. Each read is followed by a check of the file's size and modification
// time, so that the bytes never mix two versions of a file that another program is writing.
#include "data/formats/file_buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_PIPE_CAPACITY = 16 << 10 };

static oar_error *changed(void) {
  return oar_errorf(OAR_ERROR_DATA, "the file changed while it was being read");
}

static oar_error *unreadable(void) { return oar_errorf(OAR_ERROR_IO, "cannot read: %m"); }

bool oar_file_buffer_was_written(const oar_file_buffer *file, struct stat *status) {
  const struct stat before = *status;
  if (fstat(file->descriptor, status) != 0) return true;
  return status->st_size != before.st_size || status->st_mtim.tv_sec != before.st_mtim.tv_sec ||
         status->st_mtim.tv_nsec != before.st_mtim.tv_nsec;
}

oar_error *oar_file_buffer_check_unchanged(const oar_file_buffer *file) {
  struct stat status = file->status;
  if (!S_ISREG(status.st_mode)) return NULL;
  return oar_file_buffer_was_written(file, &status) ? changed() : NULL;
}

// Reads on until the buffer holds `capacity` bytes or the file ends.
static oar_error *read_up_to(oar_file_buffer *file, size_t capacity) {
  char *larger = realloc(file->bytes, capacity);
  if (!larger) return oar_out_of_memory();
  file->bytes = larger;
  while (file->buffered < capacity) {
    ssize_t count = TEMP_FAILURE_RETRY(
        read(file->descriptor, file->bytes + file->buffered, capacity - file->buffered));
    if (count < 0) return unreadable();
    if (!count) break;
    file->buffered += (size_t)count;
  }
  return NULL;
}

// Reads to the end of the file, and closes it on success. A pipe's size is not known in advance, so
// the buffer doubles until a read leaves some of it unused.
static oar_error *read_to_end(oar_file_buffer *file) {
  size_t capacity = file->size ? file->size + 1 : FIRST_PIPE_CAPACITY;
  for (;; capacity *= 2) {
    OAR_TRY(read_up_to(file, capacity));
    OAR_TRY(oar_file_buffer_check_unchanged(file));
    if (file->buffered < capacity) break;
  }
  file->size = file->buffered;
  close(file->descriptor);
  return NULL;
}

// Passes `error` on. If there is one, closes the file and leaves the buffer empty.
static oar_error *close_on_error(oar_file_buffer *file, oar_error *error) {
  if (!error) return NULL;
  close(file->descriptor);
  file->size = 0;
  file->buffered = 0;
  return error;
}

static oar_error *read_head_or_all(oar_file_buffer *file) {
  if (fstat(file->descriptor, &file->status) != 0) return unreadable();
  if (S_ISREG(file->status.st_mode)) file->size = (size_t)file->status.st_size;
  if (file->size < OAR_LARGE_FILE_SIZE) return read_to_end(file);
  OAR_TRY(read_up_to(file, OAR_FILE_HEAD_SIZE));
  return oar_file_buffer_check_unchanged(file);
}

oar_error *oar_file_buffer_open(const char *path, oar_file_buffer *file) {
  *file = (oar_file_buffer){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC)};
  if (file->descriptor < 0) return oar_system_error(path, "open");
  return oar_error_prefix(close_on_error(file, read_head_or_all(file)), "%s", path);
}

oar_error *oar_file_buffer_load(oar_file_buffer *file) {
  if (!oar_file_buffer_is_partial(file)) return NULL;
  return close_on_error(file, read_to_end(file));
}

oar_error *oar_file_buffer_read(const oar_file_buffer *file, size_t offset, size_t size,
                                void *bytes) {
  if (offset + size <= file->buffered) {
    memcpy(bytes, file->bytes + offset, size);
    return NULL;
  }
  for (size_t done = 0; done < size;) {
    ssize_t count = TEMP_FAILURE_RETRY(
        pread(file->descriptor, (char *)bytes + done, size - done, (off_t)(offset + done)));
    if (count < 0) return unreadable();
    if (!count) return changed();
    done += (size_t)count;
  }
  return oar_file_buffer_check_unchanged(file);
}

void oar_file_buffer_free(oar_file_buffer *file) {
  if (oar_file_buffer_is_partial(file)) close(file->descriptor);
  free(file->bytes);
  *file = (oar_file_buffer){0};
}
