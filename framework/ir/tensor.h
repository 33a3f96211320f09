// Element types, shapes, and plain tensors in host memory. Tensors are dense and row-major.
#ifndef OARLOCK_FRAMEWORK_IR_TENSOR_H_
#define OARLOCK_FRAMEWORK_IR_TENSOR_H_

#include "base/text.h"

// The most elements that a tensor may have, so that counts and byte offsets never overflow.
#define OAR_MAX_ELEMENTS ((int64_t)1 << 48)

// One size of a shape: a count, or a negative symbol for a dynamic size. See sizes.h.
typedef int64_t oar_size;

// A tensor's element type and shape. A type is static if its shape holds no symbols.
typedef struct {
  oar_dtype dtype;
  int rank;
  oar_size shape[OAR_MAX_RANK];
} oar_type;

typedef struct {
  oar_type type;  // Always static.
  void *data;
} oar_tensor;

static inline int64_t oar_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t oar_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t oar_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t oar_round_up(int64_t a, int64_t b) { return oar_ceil_div(a, b) * b; }
static inline int64_t oar_gcd(int64_t a, int64_t b) { return b ? oar_gcd(b, a % b) : a; }

static inline bool oar_is_half(oar_dtype dtype) {
  return dtype == OAR_FLOAT16 || dtype == OAR_BFLOAT16;
}

static inline bool oar_is_floating(oar_dtype dtype) {
  return dtype == OAR_FLOAT32 || dtype == OAR_FLOAT64 || oar_is_half(dtype);
}

// Returns the element type with a name such as "float32", or OAR_ANY_DTYPE if there is none.
oar_dtype oar_dtype_named(const char *name);

// Checks the element type, rank and shape that a user gave, and stores them as a static type.
oar_error *oar_type_of_feed(const oar_feed *feed, oar_type *type);

bool oar_type_is_static(const oar_type *type);

// Whether two shapes are certainly equal. Different symbols count as different sizes.
bool oar_same_shape(const oar_type *a, const oar_type *b);

// Whether the type's static, nonzero sizes multiply to at most OAR_MAX_ELEMENTS.
bool oar_type_fits(const oar_type *type);

// These three take static sizes only. The product of no sizes is 1.
int64_t oar_product(const int64_t *sizes, int count);
int64_t oar_element_count(const oar_type *type);
size_t oar_byte_count(const oar_type *type);

// Formats a static shape, such as "[128, 10]".
oar_phrase oar_shape_phrase(const int64_t *shape, int rank);

// These read or write one element of an array of any type, converting as the `cast` op does.
double oar_load_float(oar_dtype dtype, const void *data, int64_t index);
int64_t oar_load_int(oar_dtype dtype, const void *data, int64_t index);
void oar_store_float(oar_dtype dtype, void *data, int64_t index, double value);
void oar_store_int(oar_dtype dtype, void *data, int64_t index, int64_t value);

// Whether an element of this type can hold `value`. A floating type may round, so it holds any.
bool oar_dtype_holds(oar_dtype dtype, double value);

// Converts `count` elements, as oar_convert() does, between types that are known to be valid.
void oar_cast_elements(oar_dtype from, const void *source, oar_dtype to, void *target,
                       int64_t count);

#endif  // OARLOCK_FRAMEWORK_IR_TENSOR_H_
