// Decompression of gzip files and of the members of zip archives, with limits on the output, so
// that a small file cannot exhaust memory.
#ifndef OARLOCK_DATA_FORMATS_INFLATE_H_
#define OARLOCK_DATA_FORMATS_INFLATE_H_

#include "base/error.h"
#include "data/formats/file_buffer.h"
#include "data/formats/span.h"

// No deflate stream inflates to more than this many times its own size.
enum { OAR_MAX_DEFLATE_RATIO = 1032 };

// Inflates the raw deflate stream at `offset` in `file` into `bytes`, until the stream ends or has
// given `capacity` bytes. Sets `*size` to the number of bytes that it gave.
oar_error *oar_inflate(const oar_file_buffer *file, size_t offset, size_t compressed_size,
                       char *bytes, size_t capacity, size_t *size);

// Reads the total size that a file declares in its header. Leaves `*size` 0 if its format has none.
typedef oar_error *oar_size_reader(oar_span head, size_t *size);

// If `file` is compressed with gzip, replaces its bytes by those of all its members, inflated.
//
// A file that is longer than it declares is cut off, but keeps at least one byte too many, so that
// its parser reports the excess. A file that declares no size is refused if it inflates out of all
// proportion. `read_size` may be NULL.
oar_error *oar_gunzip(oar_file_buffer *file, oar_size_reader *read_size);

#endif  // OARLOCK_DATA_FORMATS_INFLATE_H_
