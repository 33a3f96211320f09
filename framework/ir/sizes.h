// Symbolic arithmetic on dynamic sizes, which are the sizes that only the feeds decide.
//
// A symbol stands for a monomial, such as 4*batch*time: a coefficient times some atoms. An atom is
// a name, or an expression that is not a monomial, such as (time - 1). Symbols are interned, so
// equal monomials are the same oar_size. Different symbols may still turn out to be the same
// number. Shape rules therefore refuse only what is certainly wrong, and run again once the sizes
// are bound.
#ifndef OARLOCK_FRAMEWORK_IR_SIZES_H_
#define OARLOCK_FRAMEWORK_IR_SIZES_H_

#include "base/arena.h"
#include "base/hash_table.h"
#include "framework/ir/tensor.h"

// Arithmetic on numbers saturates at plus or minus this limit. An oar_size below that range is a
// symbol: INT64_MIN plus its index in the symbol table.
#define OAR_SIZE_LIMIT ((int64_t)1 << 61)

// The symbols of one graph.
typedef struct {
  // If the arena runs out of memory, results are meaningless but harmless, and its owner reports
  // it.
  oar_arena *arena;
  OAR_LIST(const struct oar_symbol *) symbols;
  oar_hash_table by_text;
} oar_symbol_table;

static inline bool oar_is_symbol(oar_size size) { return size < -OAR_SIZE_LIMIT; }

// Clamps a number to the range in which it cannot be mistaken for a symbol.
static inline oar_size oar_saturated_size(int64_t number) {
  return oar_max(-OAR_SIZE_LIMIT, oar_min(number, OAR_SIZE_LIMIT));
}

// Whether two sizes certainly differ, which is known only if both are numbers.
static inline bool oar_sizes_differ(oar_size a, oar_size b) {
  return a != b && !oar_is_symbol(a) && !oar_is_symbol(b);
}

// Fills an empty table with the symbols of another, so that an oar_size means the same in both.
void oar_symbol_table_copy(oar_symbol_table *sizes, const oar_symbol_table *source);

// Returns the atom with this name, which is copied.
oar_size oar_size_atom(oar_symbol_table *sizes, const char *text);

// Returns an atom for an expression that the operations below cannot express. `text` spells it out.
oar_size oar_size_expression(oar_symbol_table *sizes, oar_phrase text);

// Each of these gives a number or a monomial where it can, and otherwise a new atom. Division
// rounds down, and gives 0 if `b` is 0.
oar_size oar_size_add(oar_symbol_table *sizes, oar_size a, oar_size b);
oar_size oar_size_subtract(oar_symbol_table *sizes, oar_size a, oar_size b);
oar_size oar_size_multiply(oar_symbol_table *sizes, oar_size a, oar_size b);
oar_size oar_size_divide(oar_symbol_table *sizes, oar_size a, oar_size b);
oar_size oar_size_product(oar_symbol_table *sizes, const oar_size *factors, int count);

// Returns a symbol's text, such as "4*batch", which lives as long as the table.
const char *oar_symbol_text(const oar_symbol_table *sizes, oar_size symbol);

// Formats a number or a symbol.
oar_phrase oar_size_phrase(const oar_symbol_table *sizes, oar_size size);

// Formats a shape, such as "[batch, 10]".
oar_phrase oar_sizes_phrase(const oar_symbol_table *sizes, const oar_size *shape, int rank);

#endif  // OARLOCK_FRAMEWORK_IR_SIZES_H_
