// Half types add up in float32. A long sum would drift in its own type, so it is taken in float64,
// or by Kahan's compensated summation if its terms are float64 already.
#include "passes/parallel/accumulator.h"

#include "framework/ir/emit.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/summation.h"

oar_running_total oar_start_running_total(const oar_shard *replica, const oar_value *value) {
  oar_builder *b = replica->b;
  oar_dtype dtype = value->type.dtype;
  int64_t terms = oar_min(replica->replica->micro_batches, replica->samples.count);
  bool is_long_sum = oar_is_partial_sum(oar_sharding_of(replica->region, value)) &&
                     oar_is_floating(dtype) && terms > OAR_LONGEST_PLAIN_SUM;
  bool is_compensated = is_long_sum && dtype == OAR_FLOAT64;
  if (oar_is_half(dtype)) dtype = OAR_FLOAT32;
  if (is_long_sum) dtype = OAR_FLOAT64;
  oar_value *zeros =
      OAR_EMIT(b, "broadcast_to", OAR_INPUTS(oar_scalar(b, dtype, 0)),
               OAR_ATTRIBUTES(OAR_INTS("shape", value->type.shape, (size_t)value->type.rank)));
  return (oar_running_total){
      .value = value, .total = zeros, .excess = is_compensated ? zeros : NULL};
}

// The excess of an infinite total is dropped, so that the sum does not become NaN.
static void add_with_compensation(oar_builder *b, oar_running_total *sum, oar_value *term) {
  term = oar_sub(b, term, sum->excess);
  oar_value *total = oar_add(b, sum->total, term);
  oar_value *excess = oar_sub(b, oar_sub(b, total, sum->total), term);
  oar_value *is_finite = oar_equal(b, oar_sub(b, excess, excess), oar_scalar(b, OAR_FLOAT64, 0));
  sum->excess = oar_masked(b, is_finite, excess);
  sum->total = total;
}

void oar_add_to_running_total(const oar_shard *micro_batch, oar_running_total *sum) {
  oar_builder *b = micro_batch->b;
  oar_map reduction = oar_sharding_of(micro_batch->region, sum->value).reduction;
  oar_value *term = oar_cast_like(b, micro_batch->local[sum->value->id], sum->total);
  if (sum->excess) {
    add_with_compensation(b, sum, term);
  } else if (reduction == OAR_MAP_add) {
    sum->total = oar_add(b, sum->total, term);
  } else {
    const char *type = reduction == OAR_MAP_maximum ? "maximum" : "minimum";
    oar_value *extremum = OAR_EMIT(b, type, OAR_INPUTS(term, sum->total));
    sum->total = oar_if_first_micro_batch(micro_batch, term, extremum);
  }
}
