// zlib's gzread() would not do: it takes whatever is no gzip header after a member for the end of
// the file, and so drops the rest in silence.
#include "data/formats/inflate.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/file_kind.h"

enum { GZIP_WINDOW = 16 + MAX_WBITS, RAW_WINDOW = -MAX_WBITS, INPUT_SIZE = 32 << 10 };

// A file that states no size may always inflate to FREE_MIB, and beyond that by MOST_RATIO.
enum { FREE_MIB = 256, MOST_RATIO = 100, STEP_SIZE = 1 << 20 };

typedef struct {
  const oar_file_buffer *file;
  size_t next, end;  // The part of the file that has not come into `input` yet.
  bool is_gzip, is_between_members;
  z_stream stream;
  Bytef input[INPUT_SIZE];
} inflater;

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static size_t offset_of(const inflater *self) { return self->next - self->stream.avail_in; }

static oar_error *refill(inflater *self) {
  if (self->stream.avail_in) return NULL;
  size_t size = smaller(self->end - self->next, sizeof self->input);
  OAR_TRY(oar_file_buffer_read(self->file, self->next, size, self->input));
  self->next += size;
  self->stream.next_in = self->input;
  self->stream.avail_in = (uInt)size;
  return NULL;
}

// Passes over the zeros with which some writers pad a member.
static oar_error *seek_member(inflater *self) {
  z_stream *stream = &self->stream;
  for (; stream->avail_in && !*stream->next_in; stream->avail_in--) stream->next_in++;
  if (!stream->avail_in) return NULL;
  if (*stream->next_in != 0x1f) {
    return oar_errorf(OAR_ERROR_DATA,
                      "its gzip stream is damaged: what follows byte %zu is not gzip; compress the "
                      "whole file again",
                      offset_of(self));
  }
  self->is_between_members = false;
  inflateReset(stream);
  return NULL;
}

static oar_error *inflate_some(inflater *self, char *bytes, size_t room, size_t *size) {
  z_stream *stream = &self->stream;
  stream->next_out = (Bytef *)bytes + *size;
  stream->avail_out = (uInt)smaller(room - *size, UINT_MAX);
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
                        offset_of(self));
  }
}

// Adds to the `*size` bytes until there are `room`, or the stream ends.
static oar_error *fill(inflater *self, char *bytes, size_t room, size_t *size) {
  while (*size < room) {
    OAR_TRY(refill(self));
    if (!self->is_between_members) {
      OAR_TRY(inflate_some(self, bytes, room, size));
    } else if (self->is_gzip && self->stream.avail_in) {
      OAR_TRY(seek_member(self));
    } else {
      break;
    }
  }
  return NULL;
}

oar_error *oar_inflate(const oar_file_buffer *file, size_t offset, size_t packed_size, char *bytes,
                       size_t room, size_t *size) {
  inflater self = {.file = file, .next = offset, .end = offset + packed_size};
  if (inflateInit2(&self.stream, RAW_WINDOW) != Z_OK) return oar_out_of_memory();
  *size = 0;
  oar_error *error = fill(&self, bytes, room, size);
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

static oar_error *inflate_stated(inflater *self, size_t stated, oar_file_buffer *plain) {
  if (stated < plain->held) return NULL;
  if (stated / OAR_MAX_DEFLATE_RATIO > self->end) {
    return oar_errorf(OAR_ERROR_DATA,
                      "cut short: its header states %zu bytes, which %zu of gzip cannot hold",
                      stated, self->end);
  }
  OAR_TRY(reserve(plain, stated + 1));
  return fill(self, plain->bytes, stated + 1, &plain->held);
}

static oar_error *inflate_in_proportion(inflater *self, oar_file_buffer *plain) {
  for (size_t room = plain->held, capacity = room; plain->held == room;) {
    if (room == capacity) OAR_TRY(reserve(plain, capacity *= 2));
    room = smaller(room + STEP_SIZE, capacity);
    OAR_TRY(fill(self, plain->bytes, room, &plain->held));
    if (plain->held <= FREE_MIB << 20 || plain->held / MOST_RATIO <= offset_of(self)) continue;
    return oar_errorf(OAR_ERROR_DATA,
                      "it inflates past the limit of %d MiB or %d times its compressed size, "
                      "whichever is more; unpack it with gunzip",
                      FREE_MIB, MOST_RATIO);
  }
  return NULL;
}

static oar_error *inflate_all(inflater *self, oar_size_reader *read_size, oar_file_buffer *plain) {
  OAR_TRY(reserve(plain, OAR_FILE_HEAD_SIZE));
  OAR_TRY(fill(self, plain->bytes, OAR_FILE_HEAD_SIZE, &plain->held));
  if (plain->held < OAR_FILE_HEAD_SIZE) return NULL;
  size_t stated = 0;
  if (read_size) OAR_TRY(read_size(oar_file_buffer_span(plain), &stated));
  return stated ? inflate_stated(self, stated, plain) : inflate_in_proportion(self, plain);
}

// A safetensors file starts with the length of its header, which may read like gzip's magic bytes.
static bool is_gzip(oar_span start) {
  return start.size && memcmp(start.bytes, "\x1f\x8b", smaller(start.size, 2)) == 0 &&
         !oar_is_safetensors(start.bytes, start.size);
}

oar_error *oar_gunzip(oar_file_buffer *file, oar_size_reader *read_size) {
  if (!is_gzip(oar_file_buffer_span(file))) return NULL;
  inflater self = {.file = file, .end = file->size, .is_gzip = true};
  if (inflateInit2(&self.stream, GZIP_WINDOW) != Z_OK) return oar_out_of_memory();
  oar_file_buffer plain = {.path = file->path};
  oar_error *error = inflate_all(&self, read_size, &plain);
  inflateEnd(&self.stream);
  plain.size = plain.held;
  oar_file_buffer_free(file);
  *file = plain;
  return error;
}
