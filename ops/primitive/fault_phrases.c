// Formats the value and the row of the element that failed a check.
#include "ops/primitive/fault_phrases.h"

#include <inttypes.h>
#include <math.h>

oar_phrase oar_fault_value_phrase(const oar_fault *fault) {
  // The sign of a NaN means nothing, and differs between devices.
  if (isnan(fault->value)) return oar_phrasef("nan");
  const oar_value *checked = fault->op->inputs[fault->op->def->checked_input];
  if (oar_is_floating(checked->type.dtype)) return oar_number(fault->value);
  return oar_phrasef("%s%.0f", fabs(fault->value) < 0x1p53 ? "" : "about ", fault->value);
}

oar_phrase oar_fault_row_phrase(const oar_fault *fault) {
  int64_t row = oar_fault_row(fault);
  return row < 0 ? (oar_phrase){""} : oar_phrasef(" in row %" PRId64, row);
}
