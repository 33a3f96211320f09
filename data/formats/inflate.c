// Drives zlib's inflate() over a range of a file. zlib's own gzread() is not used: if a member is
// followed by anything but another gzip header, it silently drops the rest of the file.
#include "data/formats/inflate.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/file_kind.h"

// These values of zlib's `windowBits` select a stream with a gzip wrapper, and one with none.
enum { GZIP_WINDOW_BITS = 16 + MAX_WBITS, RAW_WINDOW_BITS = -MAX_WBITS };

enum {
  INPUT_SIZE = 32 << 10,
  // A file that declares no size may always inflate to ALLOWED_MIB, and beyond that to MAX_RATIO
  // times its compressed size. The limit is checked after every CHECK_INTERVAL bytes.
  ALLOWED_MIB = 256,
  MAX_RATIO = 100,
  CHECK_INTERVAL = 1 << 20,
};

static const char gzip_magic[] = "\x1f\x8b";

typedef struct {
  const oar_file_buffer *file;
  size_t next, end;  // The range of the file that has not been copied to `input` yet.
  bool is_gzip;
  bool is_between_members;  // A gzip file may be several streams, called members, in a row.
  z_stream stream;
  Bytef input[INPUT_SIZE];
} inflater;

static size_t min_size(size_t a, size_t b) { return a < b ? a : b; }

// Returns the offset in the file of the first byte that zlib has not consumed.
static size_t input_offset(const inflater *self) { return self->next - self->stream.avail_in; }

static oar_error *refill_input(inflater *self) {
  if (self->stream.avail_in) return NULL;
  size_t size = min_size(self->end - self->next, sizeof self->input);
  OAR_TRY(oar_file_buffer_read(self->file, self->next, size, self->input));
  self->next += size;
  self->stream.next_in = self->input;
  self->stream.avail_in = (uInt)size;
  return NULL;
}

// Skips the zeros with which some writers pad a member, and starts the next member if one follows.
static oar_error *seek_member(inflater *self) {
  z_stream *stream = &self->stream;
  while (stream->avail_in && !*stream->next_in) {
    stream->next_in++;
    stream->avail_in--;
  }
  if (!stream->avail_in) return NULL;
  if (*stream->next_in != (Bytef)gzip_magic[0]) {
    return oar_errorf(OAR_ERROR_DATA,
                      "its gzip stream is damaged: what follows byte %zu is not gzip; compress the "
                      "whole file again",
                      input_offset(self));
  }
  self->is_between_members = false;
  inflateReset(stream);
  return NULL;
}

static oar_error *inflate_once(inflater *self, char *bytes, size_t capacity, size_t *size) {
  z_stream *stream = &self->stream;
  stream->next_out = (Bytef *)bytes + *size;
  stream->avail_out = (uInt)min_size(capacity - *size, UINT_MAX);
  int status = inflate(stream, Z_NO_FLUSH);
  *size = (size_t)((char *)stream->next_out - bytes);
  self->is_between_members = status == Z_STREAM_END;
  const char *format = self->is_gzip ? "gzip" : "deflate";
  switch (status) {
    case Z_OK:
    case Z_STREAM_END: return NULL;
    case Z_MEM_ERROR: return oar_out_of_memory();
    case Z_BUF_ERROR:
      return oar_errorf(OAR_ERROR_DATA, "cut short: its %s stream does not end", format);
    default:
      return oar_errorf(OAR_ERROR_DATA, "its %s stream is damaged before byte %zu", format,
                        input_offset(self));
  }
}

// Appends to the `*size` bytes at `bytes` until there are `capacity` of them or the input ends.
static oar_error *fill(inflater *self, char *bytes, size_t capacity, size_t *size) {
  while (*size < capacity) {
    OAR_TRY(refill_input(self));
    if (!self->is_between_members) {
      OAR_TRY(inflate_once(self, bytes, capacity, size));
    } else if (self->is_gzip && self->stream.avail_in) {
      OAR_TRY(seek_member(self));
    } else {
      break;
    }
  }
  return NULL;
}

oar_error *oar_inflate(const oar_file_buffer *file, size_t offset, size_t compressed_size,
                       char *bytes, size_t capacity, size_t *size) {
  inflater self = {.file = file, .next = offset, .end = offset + compressed_size};
  if (inflateInit2(&self.stream, RAW_WINDOW_BITS) != Z_OK) return oar_out_of_memory();
  *size = 0;
  oar_error *error = fill(&self, bytes, capacity, size);
  inflateEnd(&self.stream);
  return error;
}

// ---- Whole gzip files ---------------------------------------------------------------------------

static oar_error *reserve(oar_file_buffer *plain, size_t capacity) {
  char *larger = realloc(plain->bytes, capacity);
  if (!larger) {
    return oar_errorf(OAR_ERROR_MEMORY, "there is no memory to inflate %zu bytes", capacity);
  }
  plain->bytes = larger;
  return NULL;
}

// Inflates up to one byte more than the file declares, so that an excess can be noticed.
static oar_error *inflate_declared_size(inflater *self, size_t declared, oar_file_buffer *plain) {
  if (declared < plain->buffered) return NULL;
  if (declared / OAR_MAX_DEFLATE_RATIO > self->end) {
    return oar_errorf(OAR_ERROR_DATA,
                      "cut short: its header states %zu bytes, which %zu of gzip cannot hold",
                      declared, self->end);
  }
  OAR_TRY(reserve(plain, declared + 1));
  return fill(self, plain->bytes, declared + 1, &plain->buffered);
}

static oar_error *check_ratio(const inflater *self, size_t inflated) {
  if (inflated <= ALLOWED_MIB << 20 || inflated / MAX_RATIO <= input_offset(self)) return NULL;
  return oar_errorf(OAR_ERROR_DATA,
                    "it inflates past the limit of %d MiB or %d times its compressed size, "
                    "whichever is more; unpack it with gunzip",
                    ALLOWED_MIB, MAX_RATIO);
}

static oar_error *inflate_unknown_size(inflater *self, oar_file_buffer *plain) {
  size_t capacity = plain->buffered;
  size_t wanted = plain->buffered;
  while (plain->buffered == wanted) {
    if (wanted == capacity) {
      capacity *= 2;
      OAR_TRY(reserve(plain, capacity));
    }
    wanted = min_size(wanted + CHECK_INTERVAL, capacity);
    OAR_TRY(fill(self, plain->bytes, wanted, &plain->buffered));
    OAR_TRY(check_ratio(self, plain->buffered));
  }
  return NULL;
}

static oar_error *inflate_all(inflater *self, oar_size_reader *read_size, oar_file_buffer *plain) {
  OAR_TRY(reserve(plain, OAR_FILE_HEAD_SIZE));
  OAR_TRY(fill(self, plain->bytes, OAR_FILE_HEAD_SIZE, &plain->buffered));
  if (plain->buffered < OAR_FILE_HEAD_SIZE) return NULL;
  size_t declared = 0;
  if (read_size) OAR_TRY(read_size(oar_file_buffer_span(plain), &declared));
  if (declared) return inflate_declared_size(self, declared, plain);
  return inflate_unknown_size(self, plain);
}

// A safetensors file starts with the length of its header, which may read like gzip's magic bytes.
static bool is_gzip(oar_span head) {
  return head.size &&
         memcmp(head.bytes, gzip_magic, min_size(head.size, strlen(gzip_magic))) == 0 &&
         !oar_is_safetensors(head.bytes, head.size);
}

oar_error *oar_gunzip(oar_file_buffer *file, oar_size_reader *read_size) {
  if (!is_gzip(oar_file_buffer_span(file))) return NULL;
  inflater self = {.file = file, .end = file->size, .is_gzip = true};
  if (inflateInit2(&self.stream, GZIP_WINDOW_BITS) != Z_OK) return oar_out_of_memory();
  oar_file_buffer plain = {.path = file->path};
  oar_error *error = inflate_all(&self, read_size, &plain);
  inflateEnd(&self.stream);
  plain.size = plain.buffered;
  oar_file_buffer_free(file);
  *file = plain;
  return error;
}
