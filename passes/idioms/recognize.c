// The table of idioms. To add one, write its rule, declare it in idioms.h, and add a row for each
// op that it can end in.
#include "passes/idioms/recognize.h"

#include "passes/idioms/idioms.h"

// The rules see each op after those that it reads, so an idiom may be built on another's result.
static const oar_pattern_rule idioms[] = {
    {"multiply()", oar_gated_activation_idiom},
    {"divide()", oar_gated_activation_idiom},
    {"scale()", oar_gated_activation_idiom},
    {"power(x, y)", oar_small_power_idiom},

    {"multiply()", oar_norm_idiom},
    {"divide()", oar_norm_idiom},
    {"reshape(x)", oar_group_norm_idiom},
    {"multiply(x, y)", oar_norm_weight_idiom},
    {"add(x, y)", oar_norm_bias_idiom},

    {"multiply()", oar_softmax_idiom},
    {"divide()", oar_softmax_idiom},
    {"subtract(x, y)", oar_log_softmax_idiom},
    {"log(x)", oar_log_of_softmax_idiom},

    {"matmul(x, y)", oar_attention_idiom},
    {"scaled_dot_product_attention()", oar_attention_heads_idiom},
    {"slice(x)", oar_sliced_logits_idiom},
    {"transpose(y=transpose(x))", oar_transposed_logits_idiom},
};

bool oar_recognize_idiom(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (op->output_count != 1 || !oar_is_floating(op->outputs[0]->type.dtype)) return false;
  // An op on a half type rounds its result, which the idiom's op would not.
  if (oar_is_half(op->outputs[0]->type.dtype)) return false;
  return oar_apply_rules(b, idioms, OAR_COUNT(idioms), op, outputs);
}
