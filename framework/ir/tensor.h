// Element types, shapes and plain tensors in host memory.
#ifndef OARLOCK_FRAMEWORK_IR_TENSOR_H_
#define OARLOCK_FRAMEWORK_IR_TENSOR_H_

#include "base/text.h"

// No tensor has more elements, so that counts and byte offsets never overflow.
#define OAR_MAX_ELEMENTS ((int64_t)1 << 48)

// A number, or if negative a symbol for one that the feeds decide. See framework/ir/sizes.h.
typedef int64_t oar_size;

typedef struct {
  oar_dtype dtype;
  int rank;
  oar_size shape[OAR_MAX_RANK];
} oar_type;

typedef struct {
  oar_type type;  // With no symbols.
  void *data;
} oar_tensor;

static inline int64_t oar_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t oar_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t oar_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t oar_round_up(int64_t a, int64_t b) { return oar_ceil_div(a, b) * b; }

static inline bool oar_is_floating(oar_dtype dtype) { return dtype <= OAR_BFLOAT16; }
static inline bool oar_is_half(oar_dtype dtype) {
  return dtype == OAR_FLOAT16 || dtype == OAR_BFLOAT16;
}

// OAR_ANY_DTYPE for an unknown name.
oar_dtype oar_dtype_named(const char *name);

// Checks a user's element type, rank and shape, in which nothing may be negative.
oar_error *oar_type_of_feed(const oar_feed *feed, oar_type *type);

bool oar_type_is_static(const oar_type *type);
bool oar_same_shape(const oar_type *a, const oar_type *b);
// Whether the sizes that are numbers multiply to at most OAR_MAX_ELEMENTS.
bool oar_type_fits(const oar_type *type);

// These take static types.
int64_t oar_product(const int64_t *sizes, int count);
int64_t oar_element_count(const oar_type *type);
size_t oar_byte_count(const oar_type *type);

// "[128, 10]".
oar_phrase oar_shape_phrase(const int64_t *shape, int rank);

// One element of any type. Stores convert as the `cast` op does.
double oar_load_float(oar_dtype dtype, const void *data, int64_t index);
int64_t oar_load_int(oar_dtype dtype, const void *data, int64_t index);
void oar_store_float(oar_dtype dtype, void *data, int64_t index, double value);
void oar_store_int(oar_dtype dtype, void *data, int64_t index, int64_t value);

// Whether storing `value` keeps it, but for a floating type's rounding.
bool oar_dtype_holds(oar_dtype dtype, double value);

// oar_convert() for types that are known to be valid.
void oar_cast_elements(oar_dtype from, const void *source, oar_dtype to, void *target,
                       int64_t count);

#endif  // OARLOCK_FRAMEWORK_IR_TENSOR_H_
