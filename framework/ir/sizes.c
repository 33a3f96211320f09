// Symbolic sizes as interned monomials.
#include "framework/ir/sizes.h"

#include <inttypes.h>
#include <string.h>

enum {
  MAX_ATOMS = 16,        // A longer product becomes an atom itself.
  MAX_TEXT_LENGTH = 80,  // A longer expression becomes an anonymous atom, such as "?7".
};

typedef struct {
  int64_t coefficient;
  int atom_count;
  oar_size atoms[MAX_ATOMS];  // In ascending order, so that equal monomials have equal text.
} monomial;

struct oar_symbol {
  oar_size id;
  const char *text;
  monomial value;  // For an atom, 1 times the atom itself.
};

static const struct oar_symbol *symbol_of(const oar_symbol_table *sizes, oar_size size) {
  return sizes->symbols.items[size - INT64_MIN];
}

static monomial monomial_of(const oar_symbol_table *sizes, oar_size size) {
  return oar_is_symbol(size) ? symbol_of(sizes, size)->value : (monomial){.coefficient = size};
}

// ---- Interning ----

// Returns the symbol with this text, which is created if need be. A NULL `value` makes an atom.
static oar_size intern(oar_symbol_table *sizes, const char *text, const monomial *value) {
  const struct oar_symbol *known = oar_hash_table_get(&sizes->by_text, text);
  if (known) return known->id;

  oar_size id = INT64_MIN + (int64_t)sizes->symbols.count;
  struct oar_symbol *symbol = OAR_NEW(sizes->arena, struct oar_symbol, 1);
  text = oar_arena_string(sizes->arena, text);
  if (!symbol || !text || !OAR_PUSH(sizes->arena, sizes->symbols, symbol)) {
    return 1;  // Any size will do, because the arena has recorded the failure.
  }
  const monomial atom = {.coefficient = 1, .atom_count = 1, .atoms = {id}};
  *symbol = (struct oar_symbol){.id = id, .text = text, .value = value ? *value : atom};
  oar_hash_table_put(sizes->arena, &sizes->by_text, text, symbol);
  return id;
}

static oar_size intern_expression(oar_symbol_table *sizes, oar_phrase text, const monomial *value) {
  if (strlen(text.text) <= MAX_TEXT_LENGTH) return intern(sizes, text.text, value);
  return intern(sizes, oar_phrasef("?%zu", sizes->symbols.count).text, NULL);
}

// Returns an atom for an operation whose result is not a monomial.
static oar_size opaque_atom(oar_symbol_table *sizes, oar_size a, const char *operation,
                            oar_size b) {
  oar_phrase text = oar_phrasef("(%s %s %s)", oar_size_phrase(sizes, a).text, operation,
                                oar_size_phrase(sizes, b).text);
  return intern_expression(sizes, text, NULL);
}

// Returns the simplest size for a monomial: a number, an atom, or a symbol for the product.
static oar_size size_from_monomial(oar_symbol_table *sizes, const monomial *value) {
  if (value->atom_count == 0 || value->coefficient == 0) return value->coefficient;
  if (value->coefficient == 1 && value->atom_count == 1) return value->atoms[0];
  oar_phrase text = {""};
  if (value->coefficient != 1) text = oar_phrasef("%" PRId64 "*", value->coefficient);
  for (int i = 0; i < value->atom_count; i++) {
    text = oar_phrasef("%s%s%s", text.text, i ? "*" : "", symbol_of(sizes, value->atoms[i])->text);
  }
  return intern_expression(sizes, text, value);
}

oar_size oar_size_atom(oar_symbol_table *sizes, const char *text) {
  return intern(sizes, text, NULL);
}

oar_size oar_size_expression(oar_symbol_table *sizes, oar_phrase text) {
  return intern_expression(sizes, text, NULL);
}

void oar_symbol_table_copy(oar_symbol_table *sizes, const oar_symbol_table *source) {
  OAR_EACH (symbol, source->symbols) intern(sizes, (*symbol)->text, &(*symbol)->value);
}

// ---- Arithmetic ----

static bool have_same_atoms(const monomial *a, const monomial *b) {
  return a->atom_count == b->atom_count &&
         memcmp(a->atoms, b->atoms, a->atom_count * sizeof *a->atoms) == 0;
}

// Returns a + sign * b, where `sign` is 1 or -1.
static oar_size add_signed(oar_symbol_table *sizes, oar_size a, int sign, oar_size b) {
  if (b == 0) return a;
  if (a == 0 && sign > 0) return b;
  monomial sum = monomial_of(sizes, a);
  monomial term = monomial_of(sizes, b);
  if (!have_same_atoms(&sum, &term)) return opaque_atom(sizes, a, sign > 0 ? "+" : "-", b);
  sum.coefficient = oar_saturated_size(sum.coefficient + sign * term.coefficient);
  return size_from_monomial(sizes, &sum);
}

oar_size oar_size_add(oar_symbol_table *sizes, oar_size a, oar_size b) {
  return add_signed(sizes, a, 1, b);
}

oar_size oar_size_subtract(oar_symbol_table *sizes, oar_size a, oar_size b) {
  return add_signed(sizes, a, -1, b);
}

oar_size oar_size_multiply(oar_symbol_table *sizes, oar_size a, oar_size b) {
  monomial left = monomial_of(sizes, a);
  monomial right = monomial_of(sizes, b);
  if (left.atom_count + right.atom_count > MAX_ATOMS) return opaque_atom(sizes, a, "*", b);

  int64_t coefficient;
  if (__builtin_mul_overflow(left.coefficient, right.coefficient, &coefficient)) {
    coefficient = INT64_MAX;
  }
  monomial product = {.coefficient = oar_saturated_size(coefficient)};

  // Merge the two sorted lists of atoms.
  int i = 0, j = 0;
  while (i < left.atom_count || j < right.atom_count) {
    bool is_left_next =
        j == right.atom_count || (i < left.atom_count && left.atoms[i] < right.atoms[j]);
    product.atoms[product.atom_count++] = is_left_next ? left.atoms[i++] : right.atoms[j++];
  }
  return size_from_monomial(sizes, &product);
}

static int64_t floor_divide(int64_t a, int64_t b) {
  bool was_rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return was_rounded_up ? a / b - 1 : a / b;
}

oar_size oar_size_divide(oar_symbol_table *sizes, oar_size a, oar_size b) {
  if (a == 0 || b == 0) return 0;
  if (!oar_is_symbol(a) && !oar_is_symbol(b)) return floor_divide(a, b);

  // Cancel the divisor's atoms against the dividend's. Both lists are sorted.
  monomial dividend = monomial_of(sizes, a);
  monomial divisor = monomial_of(sizes, b);
  monomial quotient = {.coefficient = dividend.coefficient / divisor.coefficient};
  int cancelled = 0;
  for (int i = 0; i < dividend.atom_count; i++) {
    if (cancelled < divisor.atom_count && dividend.atoms[i] == divisor.atoms[cancelled]) {
      cancelled++;
    } else {
      quotient.atoms[quotient.atom_count++] = dividend.atoms[i];
    }
  }
  bool is_exact =
      cancelled == divisor.atom_count && dividend.coefficient % divisor.coefficient == 0;
  return is_exact ? size_from_monomial(sizes, &quotient) : opaque_atom(sizes, a, "//", b);
}

oar_size oar_size_product(oar_symbol_table *sizes, const oar_size *factors, int count) {
  oar_size product = 1;
  for (int i = 0; i < count; i++) product = oar_size_multiply(sizes, product, factors[i]);
  return product;
}

// ---- Text ----

const char *oar_symbol_text(const oar_symbol_table *sizes, oar_size symbol) {
  return symbol_of(sizes, symbol)->text;
}

oar_phrase oar_size_phrase(const oar_symbol_table *sizes, oar_size size) {
  if (oar_is_symbol(size)) return oar_phrasef("%s", oar_symbol_text(sizes, size));
  return oar_phrasef("%" PRId64, size);
}

oar_phrase oar_sizes_phrase(const oar_symbol_table *sizes, const oar_size *shape, int rank) {
  oar_phrase list = {""};
  for (int axis = 0; axis < rank; axis++) {
    list = oar_phrasef("%s%s%s", list.text, axis ? ", " : "",
                       oar_size_phrase(sizes, shape[axis]).text);
  }
  return oar_phrasef("[%s]", list.text);
}
