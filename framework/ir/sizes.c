#include "framework/ir/sizes.h"

#include <inttypes.h>

enum { MAX_ATOMS = 16, LONGEST_TEXT = 80 };

typedef struct {
  int64_t coefficient;
  int count;
  oar_size atoms[MAX_ATOMS];  // Ascending.
} monomial;

struct oar_symbol {
  oar_size id;
  const char *text;
  monomial product;
};

static const struct oar_symbol *symbol_of(const oar_symbol_table *sizes, oar_size size) {
  return sizes->symbols.items[size - INT64_MIN];
}

static monomial monomial_of(const oar_symbol_table *sizes, oar_size size) {
  return oar_is_symbol(size) ? symbol_of(sizes, size)->product : (monomial){size};
}

// A symbol with no `product` is an atom.
static oar_size intern(oar_symbol_table *sizes, const char *text, const monomial *product) {
  const struct oar_symbol *known = oar_hash_table_get(&sizes->by_text, text);
  if (known) return known->id;
  oar_size id = INT64_MIN + (int64_t)sizes->symbols.count;
  struct oar_symbol *symbol = OAR_NEW(sizes->arena, struct oar_symbol, 1);
  text = oar_arena_string(sizes->arena, text);
  if (!symbol || !text || !OAR_PUSH(sizes->arena, sizes->symbols, symbol)) return 1;
  *symbol = (struct oar_symbol){id, text, product ? *product : (monomial){1, 1, {id}}};
  oar_hash_table_put(sizes->arena, &sizes->by_text, text, symbol);
  return id;
}

oar_size oar_size_atom(oar_symbol_table *sizes, const char *text) {
  return intern(sizes, text, NULL);
}

// An expression that is too long to be worth reading becomes a nameless atom.
static oar_size expression(oar_symbol_table *sizes, oar_phrase text, const monomial *product) {
  if (strlen(text.text) <= LONGEST_TEXT) return intern(sizes, text.text, product);
  return intern(sizes, oar_phrasef("?%zu", sizes->symbols.count).text, NULL);
}

oar_size oar_size_expression(oar_symbol_table *sizes, oar_phrase text) {
  return expression(sizes, text, NULL);
}

static oar_size opaque(oar_symbol_table *sizes, oar_size a, const char *operation, oar_size b) {
  oar_phrase text = oar_phrasef("(%s %s %s)", oar_size_phrase(sizes, a).text, operation,
                                oar_size_phrase(sizes, b).text);
  return expression(sizes, text, NULL);
}

static oar_size size_of(oar_symbol_table *sizes, const monomial *product) {
  if (!product->count || !product->coefficient) return product->coefficient;
  oar_phrase text = {""};
  if (product->coefficient != 1) text = oar_phrasef("%" PRId64 "*", product->coefficient);
  if (product->coefficient == 1 && product->count == 1) return product->atoms[0];
  for (int i = 0; i < product->count; i++) {
    text =
        oar_phrasef("%s%s%s", text.text, i ? "*" : "", symbol_of(sizes, product->atoms[i])->text);
  }
  return expression(sizes, text, product);
}

void oar_symbol_table_copy(oar_symbol_table *sizes, const oar_symbol_table *source) {
  OAR_EACH (symbol, source->symbols) intern(sizes, (*symbol)->text, &(*symbol)->product);
}

static oar_size add_multiple(oar_symbol_table *sizes, oar_size a, int sign, oar_size b) {
  if (b == 0) return a;
  if (a == 0 && sign > 0) return b;
  monomial sum = monomial_of(sizes, a);
  monomial term = monomial_of(sizes, b);
  if (sum.count != term.count || memcmp(sum.atoms, term.atoms, sum.count * sizeof a) != 0) {
    return opaque(sizes, a, sign > 0 ? "+" : "-", b);
  }
  sum.coefficient = oar_saturated_size(sum.coefficient + sign * term.coefficient);
  return size_of(sizes, &sum);
}

oar_size oar_size_add(oar_symbol_table *sizes, oar_size a, oar_size b) {
  return add_multiple(sizes, a, 1, b);
}

oar_size oar_size_subtract(oar_symbol_table *sizes, oar_size a, oar_size b) {
  return add_multiple(sizes, a, -1, b);
}

oar_size oar_size_multiply(oar_symbol_table *sizes, oar_size a, oar_size b) {
  monomial left = monomial_of(sizes, a);
  monomial right = monomial_of(sizes, b);
  if (left.count + right.count > MAX_ATOMS) return opaque(sizes, a, "*", b);
  monomial product = {0};
  if (__builtin_mul_overflow(left.coefficient, right.coefficient, &product.coefficient)) {
    product.coefficient = INT64_MAX;
  }
  product.coefficient = oar_saturated_size(product.coefficient);
  for (int i = 0, j = 0; i < left.count || j < right.count;) {
    bool from_left = j == right.count || (i < left.count && left.atoms[i] < right.atoms[j]);
    product.atoms[product.count++] = from_left ? left.atoms[i++] : right.atoms[j++];
  }
  return size_of(sizes, &product);
}

oar_size oar_size_divide(oar_symbol_table *sizes, oar_size a, oar_size b) {
  if (a == 0 || b == 0) return 0;
  if (!oar_is_symbol(a) && !oar_is_symbol(b)) return a / b - (a % b && (a < 0) != (b < 0));
  monomial dividend = monomial_of(sizes, a);
  monomial divisor = monomial_of(sizes, b);
  monomial quotient = {dividend.coefficient / divisor.coefficient};
  int cancelled = 0;
  for (int i = 0; i < dividend.count; i++) {
    if (cancelled < divisor.count && dividend.atoms[i] == divisor.atoms[cancelled]) {
      cancelled++;
    } else {
      quotient.atoms[quotient.count++] = dividend.atoms[i];
    }
  }
  bool exact = cancelled == divisor.count && dividend.coefficient % divisor.coefficient == 0;
  return exact ? size_of(sizes, &quotient) : opaque(sizes, a, "//", b);
}

oar_size oar_size_product(oar_symbol_table *sizes, const oar_size *factors, int count) {
  oar_size product = 1;
  for (int i = 0; i < count; i++) product = oar_size_multiply(sizes, product, factors[i]);
  return product;
}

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
