// Arithmetic on sizes that only the feeds will decide.
//
// A symbol is a product, such as 4*batch*time, of a number and of atoms. An atom is a name, or an
// expression that does not simplify, such as (time - 1). Symbols are interned, so equal ones
// compare equal. Unequal ones may still turn out equal: shape rules refuse only what is certainly
// wrong, and run again once the sizes are bound.
#ifndef OARLOCK_FRAMEWORK_IR_SIZES_H_
#define OARLOCK_FRAMEWORK_IR_SIZES_H_

#include "base/hash_table.h"
#include "framework/ir/tensor.h"

// Numbers stay within this of zero, saturating. Symbols lie below.
#define OAR_SIZE_LIMIT ((int64_t)1 << 61)

typedef struct {
  oar_arena *arena;  // If it fails, results are meaningless but harmless.
  OAR_LIST(const struct oar_symbol *) symbols;
  oar_hash_table by_text;
} oar_symbol_table;

static inline bool oar_is_symbol(oar_size size) { return size < -OAR_SIZE_LIMIT; }

static inline oar_size oar_saturated_size(int64_t number) {
  return oar_max(-OAR_SIZE_LIMIT, oar_min(number, OAR_SIZE_LIMIT));
}

static inline bool oar_sizes_differ(oar_size a, oar_size b) {
  return a != b && !oar_is_symbol(a) && !oar_is_symbol(b);
}

// Gives an empty table the symbols of another, with the same meanings.
void oar_symbol_table_copy(oar_symbol_table *sizes, const oar_symbol_table *source);

oar_size oar_size_atom(oar_symbol_table *sizes, const char *text);
// An atom for what `text` computes, where the operations below cannot say it.
oar_size oar_size_expression(oar_symbol_table *sizes, oar_phrase text);
oar_size oar_size_add(oar_symbol_table *sizes, oar_size a, oar_size b);
oar_size oar_size_subtract(oar_symbol_table *sizes, oar_size a, oar_size b);
oar_size oar_size_multiply(oar_symbol_table *sizes, oar_size a, oar_size b);
oar_size oar_size_divide(oar_symbol_table *sizes, oar_size a,
                         oar_size b);  // Rounds down; 0 if b is 0.
oar_size oar_size_product(oar_symbol_table *sizes, const oar_size *factors, int count);

const char *oar_symbol_text(const oar_symbol_table *sizes, oar_size symbol);
oar_phrase oar_size_phrase(const oar_symbol_table *sizes, oar_size size);
// "[batch, 10]".
oar_phrase oar_sizes_phrase(const oar_symbol_table *sizes, const oar_size *shape, int rank);

#endif  // OARLOCK_FRAMEWORK_IR_SIZES_H_
