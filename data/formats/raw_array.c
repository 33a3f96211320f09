// Gathers the rows of a raw array into a batch, converting the elements on the way.
//
// The unit of work is a run: elements of one row that are adjacent in memory. A row in C order is
// one run, or a few if it is very long; in Fortran order each element is a run. A gather takes the
// same run of every row before it moves on to the next run, so in Fortran order it reads one column
// at a time. All of this happens on the calling thread.
#include "data/formats/raw_array.h"

#include <inttypes.h>
#include <stdalign.h>
#include <string.h>
#include <zlib.h>

#include "base/text.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read as little-endian");

enum {
  CACHE_LINE = 64,
  PREFETCH_BYTES = 1024,   // How much of a run is prefetched.
  LONG_RUNS_AHEAD = 4,     // How many rows ahead to prefetch, for runs longer than a cache line.
  SHORT_RUNS_AHEAD = 16,   // How many rows ahead for shorter runs, which take less time each.
  CHECK_TILE_SIZE = 2048,  // Elements that a range check converts at a time, on the stack.
};

// ---- Layouts ------------------------------------------------------------------------------------

oar_raw_array oar_raw_array_of_tensor(const oar_tensor *tensor) {
  oar_dtype dtype = tensor->type.dtype;
  oar_raw_array array = {
      .type = tensor->type,
      .bytes = tensor->data,
      .element_size = oar_dtype_size(dtype),
      .is_signed = dtype == OAR_INT32 || dtype == OAR_INT64,
  };
  array.row_stride = oar_raw_array_width(&array);
  return array;
}

oar_raw_array oar_raw_array_of_one_hot(const oar_one_hot_matrix *matrix, const oar_type *type) {
  oar_raw_array array = oar_raw_array_of_tensor(&(oar_tensor){.type = *type});
  array.one_hot = matrix;
  return array;
}

oar_raw_array oar_raw_array_column_major(const oar_raw_array *array) {
  oar_raw_array view = *array;
  if (array->type.rank < 2) return view;
  view.column_major = true;
  view.row_stride = 1;
  view.column_stride = oar_raw_array_rows(array);
  return view;
}

oar_raw_array oar_raw_array_windows(const oar_raw_array *sequence, int64_t count, int64_t window,
                                    int64_t shift) {
  oar_raw_array view = *sequence;
  view.type.rank++;
  view.type.shape[0] = count;
  view.type.shape[1] = window;
  for (int axis = 1; axis < sequence->type.rank; axis++) {
    view.type.shape[axis + 1] = sequence->type.shape[axis];
  }
  view.has_windows = true;
  if (view.one_hot) {
    view.first_element += shift * sequence->row_stride;
  } else {
    view.bytes += shift * sequence->row_stride * (int64_t)sequence->element_size;
  }
  return view;
}

int64_t oar_raw_array_rows(const oar_raw_array *array) {
  return array->type.rank ? array->type.shape[0] : 1;
}

int64_t oar_raw_array_width(const oar_raw_array *array) {
  return array->type.rank ? oar_product(array->type.shape + 1, array->type.rank - 1) : 1;
}

// Returns the distance, in elements, from the start of a row to its element `index` in C order.
static int64_t offset_in_row(const oar_raw_array *array, int64_t index) {
  if (!array->column_major) return index;
  int first_column_axis = array->has_windows ? 2 : 1;
  int64_t column = 0;
  for (int axis = array->type.rank - 1; axis >= first_column_axis; axis--) {
    int64_t size = array->type.shape[axis];
    column = column * size + index % size;
    index /= size;
  }
  int64_t position_in_window = index;  // This is 0 without windows.
  return column * array->column_stride + position_in_window;
}

size_t oar_raw_array_byte_count(const oar_raw_array *array) {
  int64_t rows = oar_raw_array_rows(array);
  int64_t width = oar_raw_array_width(array);
  if (!rows || !width) return 0;
  int64_t last = (rows - 1) * array->row_stride + offset_in_row(array, width - 1);
  return (size_t)(last + 1) * array->element_size;
}

// ---- Converting one run -------------------------------------------------------------------------

typedef void converter(const char *restrict source, void *restrict target, int64_t count);

// The pairs of types that data sets commonly need each get a loop that the compiler vectorises.
#define CONVERSIONS(X)                       \
  X(OAR_UINT8, uint8_t, OAR_FLOAT32, float)  \
  X(OAR_UINT8, uint8_t, OAR_INT32, int32_t)  \
  X(OAR_UINT8, uint8_t, OAR_INT64, int64_t)  \
  X(OAR_INT32, int32_t, OAR_FLOAT32, float)  \
  X(OAR_INT32, int32_t, OAR_INT64, int64_t)  \
  X(OAR_INT64, int64_t, OAR_FLOAT32, float)  \
  X(OAR_INT64, int64_t, OAR_INT32, int32_t)  \
  X(OAR_FLOAT64, double, OAR_FLOAT32, float) \
  X(OAR_FLOAT32, float, OAR_FLOAT64, double)

#define DEFINE(from_dtype, from, to_dtype, to)                                                    \
  static void from##_to_##to(const char *restrict source, void *restrict target, int64_t count) { \
    typedef from __attribute__((aligned(1))) unaligned;                                           \
    for (int64_t i = 0; i < count; i++) ((to *)target)[i] = (to)((const unaligned *)source)[i];   \
  }
CONVERSIONS(DEFINE)

#define ENTRY(from_dtype, from, to_dtype, to) [from_dtype][to_dtype] = from##_to_##to,
static converter *const converters[OAR_BOOL + 1][OAR_BOOL + 1] = {CONVERSIONS(ENTRY)};

// Reads an element of any size, byte order and alignment, and extends its sign. The low bytes of
// the result are then a value of the array's dtype.
static uint64_t load_widened(const oar_raw_array *array, const uint8_t *bytes) {
  size_t size = array->element_size;
  uint8_t most_significant = bytes[array->big_endian ? 0 : size - 1];
  bool is_negative = array->is_signed && most_significant >= 0x80;
  uint64_t bits = is_negative ? UINT64_MAX : 0;
  for (size_t i = 0; i < size; i++) bits = bits << 8 | bytes[array->big_endian ? i : size - 1 - i];
  return bits;
}

typedef struct {
  const char *source;
  int64_t count;
  char *target;
} element_run;

// The state of one gather.
typedef struct {
  const oar_raw_array *array;
  oar_dtype dtype;  // The type to convert to.
  bool is_native;   // Whether the elements have the size and byte order of the array's dtype.
  converter *loop;  // The vectorised loop for this pair of types, or NULL.
  // The runs of a mapped array wait here, so that one system call copies many of them.
  element_run *pending;
  size_t pending_count;
} gatherer;

static inline void convert(const gatherer *self, element_run run) {
  if (self->loop) {
    self->loop(run.source, run.target, run.count);
    return;
  }
  oar_dtype from = self->array->type.dtype;
  size_t size = self->array->element_size;
  // A copy of constant size is inlined. Calling memcpy() for each element of a column-major array
  // would double the time.
  if (self->is_native && from == self->dtype && run.count == 1 && size == sizeof(float)) {
    memcpy(run.target, run.source, sizeof(float));
    return;
  }
  if (self->is_native && (from == self->dtype || (uintptr_t)run.source % size == 0)) {
    oar_cast_elements(from, run.source, self->dtype, run.target, run.count);
    return;
  }
  size_t target_size = oar_dtype_size(self->dtype);
  for (size_t i = 0; i < (size_t)run.count; i++) {
    uint64_t bits = load_widened(self->array, (const uint8_t *)run.source + i * size);
    alignas(uint64_t) char element[sizeof bits];
    memcpy(element, &bits, sizeof element);
    oar_cast_elements(from, element, self->dtype, run.target + i * target_size, 1);
  }
}

static void flush_pending(gatherer *self) {
  if (!self->pending_count) return;
  oar_file_mapping_copy(self->array->mapping);
  for (size_t i = 0; i < self->pending_count; i++) convert(self, self->pending[i]);
  self->pending_count = 0;
}

// Converts a run in ordinary memory at once, and queues a run in a mapping.
static void read_run(gatherer *self, element_run run) {
  oar_file_mapping *mapping = self->array->mapping;
  if (!mapping) {
    convert(self, run);
    return;
  }
  if (self->pending_count == OAR_MAPPING_MAX_REQUESTS) flush_pending(self);
  size_t size = (size_t)run.count * self->array->element_size;
  const char *copy = oar_file_mapping_request(mapping, run.source, size);
  if (!copy) {
    flush_pending(self);
    copy = oar_file_mapping_request(mapping, run.source, size);
  }
  run.source = copy;
  self->pending[self->pending_count++] = run;
}

// ---- Reading rows -------------------------------------------------------------------------------

// A range of `width` elements, from `first_index` on, in each of several rows.
typedef struct {
  const int64_t *rows;  // The rows, or NULL for consecutive rows from `first_row` on.
  int64_t first_row, row_count;
  int64_t first_index, width;
} array_tile;

// Shuffled rows lie far apart, so the hardware prefetcher cannot predict them.
static void prefetch(const char *bytes, int64_t size) {
  for (int64_t at = 0; at < oar_min(size, PREFETCH_BYTES); at += CACHE_LINE) {
    __builtin_prefetch(bytes + at);
  }
}

// Reads one run from each row of the tile: `count` elements, from the tile's element `index` on.
static void read_strip(gatherer *self, const array_tile *tile, int64_t index, int64_t count,
                       char *target) {
  const oar_raw_array *array = self->array;
  int64_t size = (int64_t)array->element_size;
  int64_t row_bytes = array->row_stride * size;
  int64_t target_size = (int64_t)oar_dtype_size(self->dtype);
  const char *start = array->bytes + offset_in_row(array, tile->first_index + index) * size;
  int64_t ahead = count * size > CACHE_LINE ? LONG_RUNS_AHEAD : SHORT_RUNS_AHEAD;
  for (int64_t i = 0; i < tile->row_count; i++) {
    if (tile->rows && !array->mapping && i + ahead < tile->row_count) {
      prefetch(start + tile->rows[i + ahead] * row_bytes, count * size);
    }
    int64_t row = tile->rows ? tile->rows[i] : tile->first_row + i;
    element_run run = {
        .source = start + row * row_bytes,
        .count = count,
        .target = target + (i * tile->width + index) * target_size,
    };
    read_run(self, run);
  }
}

static void expand_tile(const oar_raw_array *array, array_tile tile, oar_dtype dtype,
                        char *target) {
  size_t row_bytes = (size_t)tile.width * oar_dtype_size(dtype);
  for (int64_t i = 0; i < tile.row_count; i++) {
    int64_t row = tile.rows ? tile.rows[i] : tile.first_row + i;
    const oar_element_range range = {
        .first = array->first_element + row * array->row_stride + tile.first_index,
        .count = tile.width,
    };
    oar_one_hot_matrix_expand(array->one_hot, range, dtype, target + (size_t)i * row_bytes);
  }
}

// Converts a tile to `dtype`, and writes it to `target` with the shape [row_count, width].
static void read_tile(const oar_raw_array *array, array_tile tile, oar_dtype dtype, void *target) {
  if (array->one_hot) {
    expand_tile(array, tile, dtype, target);
    return;
  }
  oar_dtype from = array->type.dtype;
  bool is_native = array->element_size == oar_dtype_size(from) && !array->big_endian;
  element_run pending[OAR_MAPPING_MAX_REQUESTS];
  gatherer self = {
      .array = array,
      .dtype = dtype,
      .is_native = is_native,
      .loop = is_native ? converters[from][dtype] : NULL,
      .pending = pending,
  };
  int64_t max_run =
      array->column_major ? 1 : OAR_MAPPING_MAX_REQUEST_SIZE / (int64_t)array->element_size;
  for (int64_t index = 0; tile.row_count && index < tile.width; index += max_run) {
    read_strip(&self, &tile, index, oar_min(max_run, tile.width - index), target);
  }
  flush_pending(&self);
}

void oar_raw_array_gather(const oar_raw_array *array, const int64_t *rows, int64_t count,
                          oar_dtype dtype, void *batch) {
  array_tile tile = {.rows = rows, .row_count = count, .width = oar_raw_array_width(array)};
  read_tile(array, tile, dtype, batch);
}

double oar_raw_array_element(const oar_raw_array *array, int64_t row, int64_t index) {
  array_tile tile = {.first_row = row, .row_count = 1, .first_index = index, .width = 1};
  double number;
  read_tile(array, tile, OAR_FLOAT64, &number);
  return number;
}

uint32_t oar_raw_array_crc(const oar_raw_array *array, uint32_t crc) {
  int64_t size = (int64_t)oar_raw_array_byte_count(array);
  if (array->one_hot) {
    const oar_element_range range = {.first = array->first_element,
                                     .count = size / (int64_t)array->element_size};
    return oar_one_hot_matrix_crc(array->one_hot, range, crc);
  }
  for (int64_t at = 0; at < size; at += OAR_MAPPING_MAX_REQUEST_SIZE) {
    const char *bytes = array->bytes + at;
    size_t count = (size_t)oar_min(OAR_MAPPING_MAX_REQUEST_SIZE, size - at);
    if (array->mapping) {
      bytes = oar_file_mapping_request(array->mapping, bytes, count);
      oar_file_mapping_copy(array->mapping);
    }
    crc = (uint32_t)crc32_z(crc, (const Bytef *)bytes, count);
  }
  return crc;
}

// ---- Checks -------------------------------------------------------------------------------------

oar_error *oar_raw_array_check_unchanged(const oar_raw_array *array) {
  return array->mapping ? oar_file_mapping_check(array->mapping) : NULL;
}

static bool is_uint64(const oar_raw_array *array) {
  return array->type.dtype == OAR_INT64 && array->element_size == sizeof(uint64_t) &&
         !array->is_signed;
}

static oar_error *out_of_range(int64_t row, oar_phrase number, oar_dtype dtype) {
  return oar_errorf(OAR_ERROR_DATA, "row %" PRId64 " has %s, which %s cannot hold", row,
                    number.text, oar_dtype_name(dtype));
}

static oar_error *check_floats(const oar_raw_array *array, array_tile tile, oar_dtype dtype) {
  double numbers[CHECK_TILE_SIZE];
  read_tile(array, tile, OAR_FLOAT64, numbers);
  for (int64_t i = 0; i < tile.row_count * tile.width; i++) {
    if (oar_dtype_holds(dtype, numbers[i])) continue;
    return out_of_range(tile.first_row + i / tile.width, oar_number(numbers[i]), dtype);
  }
  return NULL;
}

// An integer fits if it survives a round trip through `dtype`. A uint64 is read as an int64, so it
// must fit that as well.
static oar_error *check_integers(const oar_raw_array *array, array_tile tile, oar_dtype dtype) {
  int64_t numbers[CHECK_TILE_SIZE];
  read_tile(array, tile, OAR_INT64, numbers);
  for (int64_t i = 0; i < tile.row_count * tile.width; i++) {
    if (numbers[i] < 0 && is_uint64(array)) {
      return oar_errorf(OAR_ERROR_DATA,
                        "row %" PRId64 " has %" PRIu64 ", which is too large for int64",
                        tile.first_row + i / tile.width, (uint64_t)numbers[i]);
    }
    if (oar_is_floating(dtype)) continue;
    alignas(int64_t) char narrowed[sizeof(int64_t)];
    oar_store_int(dtype, narrowed, 0, numbers[i]);
    if (oar_load_int(dtype, narrowed, 0) == numbers[i]) continue;
    return out_of_range(tile.first_row + i / tile.width, oar_phrasef("%" PRId64, numbers[i]),
                        dtype);
  }
  return NULL;
}

// Checks the elements from `first_index` on, in the rows from `first_row` up to `end_row`.
static oar_error *check_rows(const oar_raw_array *array, int64_t first_row, int64_t end_row,
                             int64_t first_index, oar_dtype dtype) {
  int64_t width = oar_raw_array_width(array);
  int64_t rows_per_tile = oar_max(CHECK_TILE_SIZE / (width - first_index), 1);
  for (int64_t row = first_row; row < end_row; row += rows_per_tile) {
    for (int64_t index = first_index; index < width; index += CHECK_TILE_SIZE) {
      array_tile tile = {
          .first_row = row,
          .row_count = oar_min(rows_per_tile, end_row - row),
          .first_index = index,
          .width = oar_min(CHECK_TILE_SIZE, width - index),
      };
      OAR_TRY(oar_is_floating(array->type.dtype) ? check_floats(array, tile, dtype)
                                                 : check_integers(array, tile, dtype));
    }
  }
  return NULL;
}

// Returns whether the types alone show that every element converts.
static bool always_converts(const oar_raw_array *array, oar_dtype dtype) {
  if (is_uint64(array)) return false;
  oar_dtype from = array->type.dtype;
  return dtype == from || oar_is_floating(dtype) || (dtype == OAR_INT64 && !oar_is_floating(from));
}

oar_error *oar_raw_array_check_convertible(const oar_raw_array *array, oar_dtype dtype) {
  if (always_converts(array, dtype) || !oar_raw_array_byte_count(array)) return NULL;
  // Each window repeats the one before it, except for its last position.
  int64_t width = oar_raw_array_width(array);
  int64_t repeated = array->has_windows ? width - width / array->type.shape[1] : 0;
  oar_error *error = check_rows(array, 0, 1, 0, dtype);
  if (!error) error = check_rows(array, 1, oar_raw_array_rows(array), repeated, dtype);

  // If the file has changed, any error above was caused by that.
  oar_error *change = oar_raw_array_check_unchanged(array);
  if (!change) return error;
  oar_error_free(error);
  return change;
}
