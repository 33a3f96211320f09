#include "data/formats/raw_array.h"

#include <inttypes.h>
#include <stdalign.h>
#include <string.h>
#include <zlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read as little-endian");

enum { CACHE_LINE = 64, PREFETCH_BYTES = 1024, LONG_RUNS_AHEAD = 4, SHORT_RUNS_AHEAD = 16 };
enum { CHECKED_AT_ONCE = 2048 };

// ---- Layouts ------------------------------------------------------------------------------------

oar_raw_array oar_raw_array_of_tensor(const oar_tensor *tensor) {
  oar_dtype dtype = tensor->type.dtype;
  oar_raw_array stored = {
      .type = tensor->type,
      .bytes = tensor->data,
      .element_size = oar_dtype_size(dtype),
      .is_signed = dtype == OAR_INT32 || dtype == OAR_INT64,
  };
  stored.row_step = oar_raw_array_width(&stored);
  return stored;
}

oar_raw_array oar_raw_array_column_major(const oar_raw_array *array) {
  oar_raw_array columns = *array;
  if (array->type.rank < 2) return columns;
  columns.column_major = true;
  columns.row_step = 1;
  columns.column_step = oar_raw_array_rows(array);
  return columns;
}

oar_raw_array oar_raw_array_windows(const oar_raw_array *sequence, int64_t count, int64_t window,
                                    int64_t shift) {
  oar_raw_array windows = *sequence;
  for (int axis = windows.type.rank++; axis > 1; axis--) {
    windows.type.shape[axis] = sequence->type.shape[axis - 1];
  }
  windows.type.shape[0] = count;
  windows.type.shape[1] = window;
  windows.has_windows = true;
  windows.bytes += shift * sequence->row_step * (int64_t)sequence->element_size;
  return windows;
}

int64_t oar_raw_array_rows(const oar_raw_array *stored) {
  return stored->type.rank ? stored->type.shape[0] : 1;
}

int64_t oar_raw_array_width(const oar_raw_array *stored) {
  return stored->type.rank ? oar_product(stored->type.shape + 1, stored->type.rank - 1) : 1;
}

// How many elements lie between the start of a row and its element `index`.
static int64_t distance_to(const oar_raw_array *stored, int64_t index) {
  if (!stored->column_major) return index;
  int64_t column = 0;
  for (int axis = stored->type.rank - 1; axis > stored->has_windows; axis--) {
    int64_t size = stored->type.shape[axis];
    column = column * size + index % size;
    index /= size;
  }
  return column * stored->column_step + index;  // What is left is the place in the window.
}

size_t oar_raw_array_byte_count(const oar_raw_array *stored) {
  int64_t rows = oar_raw_array_rows(stored), width = oar_raw_array_width(stored);
  if (!rows || !width) return 0;
  int64_t last = (rows - 1) * stored->row_step + distance_to(stored, width - 1);
  return (size_t)(last + 1) * stored->element_size;
}

// ---- Converting a run of consecutive elements ---------------------------------------------------

typedef void converter(const char *restrict source, void *restrict target, int64_t count);

// Loops that the compiler vectorises, for the pairs that data sets commonly need.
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

// Gives an element of any size, order and alignment in the array's `type`, in the low bytes.
static uint64_t widen(const oar_raw_array *stored, const uint8_t *bytes) {
  size_t size = stored->element_size;
  bool is_negative = stored->is_signed && bytes[stored->big_endian ? 0 : size - 1] >= 0x80;
  uint64_t bits = is_negative ? UINT64_MAX : 0;
  for (size_t i = 0; i < size; i++) bits = bits << 8 | bytes[stored->big_endian ? i : size - 1 - i];
  return bits;
}

typedef struct {
  const char *bytes;
  int64_t count;
  char *target;
} run;

// The runs of a mapped array wait in `pending`, so that one fetch serves many.
typedef struct {
  const oar_raw_array *source;
  oar_dtype dtype;
  bool is_native;   // Whether the elements lie as those of a tensor do.
  converter *loop;  // Or NULL.
  run *pending;
  size_t pending_count;
} reader;

static inline void convert(const reader *self, run r) {
  if (self->loop) {
    self->loop(r.bytes, r.target, r.count);
    return;
  }
  oar_dtype own = self->source->type.dtype;
  size_t size = self->source->element_size;
  // A call of memcpy() for each element of a column-major array would double the time.
  if (self->is_native && own == self->dtype && r.count == 1 && size == sizeof(float)) {
    memcpy(r.target, r.bytes, sizeof(float));
    return;
  }
  if (self->is_native && (own == self->dtype || (uintptr_t)r.bytes % size == 0)) {
    oar_cast_elements(own, r.bytes, self->dtype, r.target, r.count);
    return;
  }
  for (size_t i = 0, step = oar_dtype_size(self->dtype); i < (size_t)r.count; i++) {
    alignas(uint64_t) char element[sizeof(uint64_t)];
    memcpy(element, &(uint64_t){widen(self->source, (const uint8_t *)r.bytes + i * size)},
           sizeof element);
    oar_cast_elements(own, element, self->dtype, r.target + i * step, 1);
  }
}

static void flush(reader *self) {
  if (!self->pending_count) return;
  oar_mapping_fetch(self->source->mapping);
  for (size_t i = 0; i < self->pending_count; i++) convert(self, self->pending[i]);
  self->pending_count = 0;
}

static void read_run(reader *self, run r) {
  oar_mapping *mapping = self->source->mapping;
  if (!mapping) {
    convert(self, r);
    return;
  }
  if (self->pending_count == OAR_MAPPING_MAX_REQUESTS) flush(self);
  size_t size = (size_t)r.count * self->source->element_size;
  const char *copy;
  while (!(copy = oar_mapping_request(mapping, r.bytes, size))) flush(self);
  self->pending[self->pending_count++] = (run){copy, r.count, r.target};
}

// ---- Reading rows -------------------------------------------------------------------------------

// The same elements of several rows.
typedef struct {
  const int64_t *rows;  // If NULL, those from `first_row` on.
  int64_t first_row, row_count;
  int64_t first_index, width;
} tile;

// Shuffled rows are far apart, where the hardware does not look ahead.
static void prefetch(const char *bytes, int64_t size) {
  for (int64_t at = 0; at < oar_min(size, PREFETCH_BYTES); at += CACHE_LINE) {
    __builtin_prefetch(bytes + at);
  }
}

// Reads one run of each row: `count` elements, from the tile's element `index` on.
static void read_strip(reader *self, const tile *t, int64_t index, int64_t count, char *target) {
  const oar_raw_array *source = self->source;
  int64_t size = (int64_t)source->element_size, step = source->row_step * size;
  int64_t target_size = (int64_t)oar_dtype_size(self->dtype);
  const char *start = source->bytes + distance_to(source, t->first_index + index) * size;
  int64_t ahead = count * size > CACHE_LINE ? LONG_RUNS_AHEAD : SHORT_RUNS_AHEAD;
  for (int64_t i = 0; i < t->row_count; i++) {
    if (t->rows && !source->mapping && i + ahead < t->row_count) {
      prefetch(start + t->rows[i + ahead] * step, count * size);
    }
    int64_t row = t->rows ? t->rows[i] : t->first_row + i;
    read_run(self, (run){start + row * step, count, target + (i * t->width + index) * target_size});
  }
}

static void read_tile(const oar_raw_array *source, tile t, oar_dtype dtype, void *target) {
  oar_dtype own = source->type.dtype;
  bool is_native = source->element_size == oar_dtype_size(own) && !source->big_endian;
  run pending[OAR_MAPPING_MAX_REQUESTS];
  reader self = {
      .source = source,
      .dtype = dtype,
      .is_native = is_native,
      .loop = is_native ? converters[own][dtype] : NULL,
      .pending = pending,
  };
  int64_t longest =
      source->column_major ? 1 : OAR_MAPPING_MAX_REQUEST_SIZE / (int64_t)source->element_size;
  for (int64_t index = 0; t.row_count && index < t.width; index += longest) {
    read_strip(&self, &t, index, oar_min(longest, t.width - index), target);
  }
  flush(&self);
}

void oar_raw_array_gather(const oar_raw_array *source, const int64_t *rows, int64_t count,
                          oar_dtype dtype, void *batch) {
  tile whole = {.rows = rows, .row_count = count, .width = oar_raw_array_width(source)};
  read_tile(source, whole, dtype, batch);
}

double oar_raw_array_element(const oar_raw_array *stored, int64_t row, int64_t index) {
  double number;
  read_tile(stored, (tile){.first_row = row, .row_count = 1, .first_index = index, .width = 1},
            OAR_FLOAT64, &number);
  return number;
}

uint32_t oar_raw_array_crc(const oar_raw_array *stored, uint32_t crc) {
  int64_t size = (int64_t)oar_raw_array_byte_count(stored);
  for (int64_t at = 0; at < size; at += OAR_MAPPING_MAX_REQUEST_SIZE) {
    const char *bytes = stored->bytes + at;
    size_t count = (size_t)oar_min(OAR_MAPPING_MAX_REQUEST_SIZE, size - at);
    if (stored->mapping) {
      bytes = oar_mapping_request(stored->mapping, bytes, count);
      oar_mapping_fetch(stored->mapping);
    }
    crc = (uint32_t)crc32_z(crc, (const Bytef *)bytes, count);
  }
  return crc;
}

// ---- Checks -------------------------------------------------------------------------------------

oar_error *oar_raw_array_check_unchanged(const oar_raw_array *stored) {
  return stored->mapping ? oar_mapping_check(stored->mapping) : NULL;
}

static bool is_uint64(const oar_raw_array *stored) {
  return stored->type.dtype == OAR_INT64 && stored->element_size == sizeof(uint64_t) &&
         !stored->is_signed;
}

static oar_error *refuse(int64_t row, oar_phrase number, oar_dtype dtype) {
  return oar_errorf(OAR_ERROR_DATA, "row %" PRId64 " has %s, which %s cannot hold", row,
                    number.text, oar_dtype_name(dtype));
}

static oar_error *check_floats(const oar_raw_array *stored, tile t, oar_dtype dtype) {
  double numbers[CHECKED_AT_ONCE];
  read_tile(stored, t, OAR_FLOAT64, numbers);
  for (int64_t i = 0; i < t.row_count * t.width; i++) {
    if (oar_dtype_holds(dtype, numbers[i])) continue;
    return refuse(t.first_row + i / t.width, oar_number(numbers[i]), dtype);
  }
  return NULL;
}

// An integer fits if it comes back from `dtype` as it was. A uint64 must fit int64 in any case.
static oar_error *check_integers(const oar_raw_array *stored, tile t, oar_dtype dtype) {
  int64_t numbers[CHECKED_AT_ONCE];
  read_tile(stored, t, OAR_INT64, numbers);
  for (int64_t i = 0; i < t.row_count * t.width; i++) {
    if (numbers[i] < 0 && is_uint64(stored)) {
      return oar_errorf(OAR_ERROR_DATA,
                        "row %" PRId64 " has %" PRIu64 ", which is too large for int64",
                        t.first_row + i / t.width, (uint64_t)numbers[i]);
    }
    if (oar_is_floating(dtype)) continue;
    alignas(int64_t) char narrow[sizeof(int64_t)];
    oar_store_int(dtype, narrow, 0, numbers[i]);
    if (oar_load_int(dtype, narrow, 0) == numbers[i]) continue;
    return refuse(t.first_row + i / t.width, oar_phrasef("%" PRId64, numbers[i]), dtype);
  }
  return NULL;
}

// Checks the elements from `first` on, in the rows from `row` up to `end`.
static oar_error *check_rows(const oar_raw_array *stored, int64_t row, int64_t end, int64_t first,
                             oar_dtype dtype) {
  int64_t width = oar_raw_array_width(stored);
  int64_t rows_at_once = oar_max(CHECKED_AT_ONCE / (width - first), 1);
  for (; row < end; row += rows_at_once) {
    for (int64_t index = first; index < width; index += CHECKED_AT_ONCE) {
      tile t = {
          .first_row = row,
          .row_count = oar_min(rows_at_once, end - row),
          .first_index = index,
          .width = oar_min(CHECKED_AT_ONCE, width - index),
      };
      OAR_TRY(oar_is_floating(stored->type.dtype) ? check_floats(stored, t, dtype)
                                                  : check_integers(stored, t, dtype));
    }
  }
  return NULL;
}

oar_error *oar_raw_array_check_convertible(const oar_raw_array *stored, oar_dtype dtype) {
  oar_dtype own = stored->type.dtype;
  bool is_wider = oar_is_floating(dtype) || (dtype == OAR_INT64 && !oar_is_floating(own));
  if (((dtype == own || is_wider) && !is_uint64(stored)) || !oar_raw_array_byte_count(stored))
    return NULL;
  // Of a window after the first, only the end is new.
  int64_t width = oar_raw_array_width(stored);
  int64_t seen = stored->has_windows ? width - width / stored->type.shape[1] : 0;
  oar_error *error = check_rows(stored, 0, 1, 0, dtype);
  if (!error) error = check_rows(stored, 1, oar_raw_array_rows(stored), seen, dtype);
  oar_error *change = oar_raw_array_check_unchanged(stored);
  if (!change) return error;
  oar_error_free(error);
  return change;
}
