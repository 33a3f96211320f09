// oar_input() and oar_output(): how the user declares what a program is fed and what it returns.
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "framework/ir/transaction.h"
#include "framework/ir/value_names.h"

// How the user marks a size that the feeds decide.
enum { DYNAMIC_SIZE = -1 };

// Symbols are interned by their text, so a size's name must not look like a number or expression.
static bool is_identifier(const char *name) {
  return !isdigit((unsigned char)*name) && !strpbrk(name, " ()*+-/?[]");
}

// Returns one size of an input's shape: the number, or a symbol for a dynamic size. A dynamic size
// with no name is "batch" on the first axis, and INPUT.shape[AXIS] on any other.
static oar_size declare_size(oar_builder *b, const char *input, int axis, int64_t size,
                             const char *name) {
  bool is_named = name && *name;
  if (size < DYNAMIC_SIZE) {
    oar_fail(b, "size %" PRId64 " is negative, but only -1 marks a dynamic size", size);
  }
  if (is_named && size != DYNAMIC_SIZE) {
    oar_fail(b, "size %" PRId64 " is fixed, but is named \"%s\"", size, name);
  }
  if (is_named && oar_require_name(b, name) && !is_identifier(name)) {
    oar_fail(b, "\"%s\" cannot name a size: use a word", name);
  }
  if (size != DYNAMIC_SIZE) return size;
  if (!is_named) {
    name = axis ? oar_arena_printf(&b->graph->arena, "%s.shape[%d]", input, axis) : "batch";
  }
  if (!name) return 1;  // Memory ran out, which the builder will report.
  return oar_size_atom(&b->graph->sizes, name);
}

oar_value *oar_input(oar_builder *b, const char *name, oar_dtype dtype, int rank,
                     const int64_t *shape, const char *const *size_names) {
  oar_transaction transaction;
  if (!oar_transaction_begin(b, "input", name, &transaction)) return NULL;
  oar_require_name(b, name);
  if (!oar_dtype_size(dtype)) oar_fail(b, "%d is not an element type", dtype);
  if (rank < 0 || rank > OAR_MAX_RANK) {
    oar_fail(b, "rank %d is not between 0 and %d", rank, OAR_MAX_RANK);
  }
  if (rank && !shape) oar_fail(b, "the shape is NULL");

  oar_type type = {.dtype = dtype};
  for (int axis = 0; shape && axis < rank && oar_builder_ok(b); axis++) {
    const char *size_name = size_names ? size_names[axis] : NULL;
    type.shape[type.rank++] = declare_size(b, name, axis, shape[axis], size_name);
  }
  if (!oar_type_fits(&type)) oar_fail(b, "the shape is too large");

  oar_value *value = oar_emit_input(b, b->scope.source_info->name, &type);
  oar_name_value(b, name, value);
  return oar_transaction_end(&transaction) ? value : NULL;
}

static void add_result(oar_builder *b, oar_value *value, const char *what) {
  if (oar_require_value(b, value, what)) OAR_PUSH(&b->graph->arena, b->graph->results, value);
}

void oar_output(oar_builder *b, oar_value *value) {
  // Inside a block this gives a result of the block, which block.c then takes off the graph's list.
  if (b->is_in_block) {
    add_result(b, value, "a result");
    return;
  }
  oar_transaction transaction;
  if (!oar_transaction_begin(b, "output", NULL, &transaction)) return;
  add_result(b, value, "the value");
  oar_transaction_end(&transaction);
}
