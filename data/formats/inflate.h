// Inflates gzip files and the members of zip archives, and no further than there is reason to.
#ifndef OARLOCK_DATA_FORMATS_INFLATE_H_
#define OARLOCK_DATA_FORMATS_INFLATE_H_

#include "data/formats/file_buffer.h"

// No deflate stream holds more than this many times its own size.
enum { OAR_MAX_DEFLATE_RATIO = 1032 };

// Inflates the raw deflate stream that lies in a part of `file`, until it ends or has filled
// `room` bytes. `*size` is how many came.
oar_error *oar_inflate(const oar_file_buffer *file, size_t offset, size_t packed_size, char *bytes,
                       size_t room, size_t *size);

// Gives the size that a file states for itself at its start, or 0 if its format states none.
typedef oar_error *oar_size_reader(oar_span start, size_t *size);

// If the file is compressed with gzip, replaces its contents by those of all its members. One that
// runs on past its stated size is cut off there, with at least a byte too many for its parser to
// find. One that states no size is refused if it inflates out of all proportion. `read_size` may
// be NULL.
oar_error *oar_gunzip(oar_file_buffer *file, oar_size_reader *read_size);

#endif  // OARLOCK_DATA_FORMATS_INFLATE_H_
