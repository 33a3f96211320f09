// oar_gradients(): how the user adds gradients to a program, as ordinary named values.
#include "framework/autodiff/backward.h"
#include "framework/ir/emit.h"
#include "framework/ir/transaction.h"

static void require_floating(oar_builder *b, const oar_value *value, const char *what) {
  if (!oar_require_value(b, value, what)) return;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): oar_require_value() refuses NULL.
  if (oar_is_floating(value->type.dtype)) return;
  oar_fail(b, "\"%s\" is %s, and only floating values have gradients",
           value->name ? value->name : what, oar_dtype_name(value->type.dtype));
}

static void name_gradients(oar_builder *b, oar_value_span xs, oar_value **gradients) {
  for (size_t i = 0; i < xs.count && oar_builder_ok(b); i++) {
    if (!gradients[i]) continue;
    // A gradient that passed through unchanged has a name already, so it needs a value of its own.
    if (gradients[i]->name) gradients[i] = oar_identity(b, gradients[i]);
    oar_name_gradient(b, xs.items[i], gradients[i]);
  }
}

static void clear(oar_value **gradients, size_t count) {
  for (size_t i = 0; i < count; i++) gradients[i] = NULL;
}

void oar_gradients(oar_builder *b, oar_value *y, oar_value *y_gradient, oar_value *const *xs,
                   size_t count, oar_value *const *stops, size_t stop_count,
                   oar_value **gradients) {
  clear(gradients, count);
  oar_transaction transaction;
  if (!oar_transaction_begin(b, "gradients", y ? y->name : NULL, &transaction)) return;
  require_floating(b, y, "y");
  for (size_t i = 0; i < count; i++) require_floating(b, xs[i], "one of xs");
  for (size_t i = 0; i < stop_count; i++) oar_require_value(b, stops[i], "one of stops");
  if (y_gradient) oar_require_value(b, y_gradient, "the gradient of y");

  if (oar_builder_ok(b)) {
    b->scope.depth = 1;  // The ops that follow are a rule's, so they get no names.
    const oar_value_span x_span = {.items = xs, .count = count};
    const oar_value_span stop_span = {.items = stops, .count = stop_count};
    oar_value *seed = y_gradient ? oar_broadcast_like(b, y_gradient, y) : oar_full_like(b, y, 1);
    oar_append_backward(b, y, seed, x_span, stop_span, gradients);
    name_gradients(b, x_span, gradients);
  }
  if (!oar_transaction_end(&transaction)) clear(gradients, count);
}
