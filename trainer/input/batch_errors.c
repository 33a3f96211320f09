// Shares a batch's read error among processes, and traces a failed step back to the data.
#include "trainer/input/batch_errors.h"

#include "executor/executor.h"

oar_error *oar_agree_on_batch(const oar_dataset *dataset, oar_executor *executor,
                              oar_error *local_error) {
  // Reading fails only if a memory-mapped file has changed, so other data needs no collective.
  if (!oar_dataset_may_be_mapped(dataset)) return local_error;
  return oar_executor_agree(executor, local_error, 0, "batch");
}

oar_error *oar_explain_batch_error(oar_dataset *dataset, const oar_executor *executor,
                                   oar_error *error, const char *when) {
  oar_error_code code = oar_error_get_code(error);
  if (code == OAR_ERROR_ARGUMENT) return oar_error_prefix(error, "the %s data", dataset->split);
  if (code != OAR_ERROR_STEP) return error;
  const char *blame = oar_dataset_locate_fault(dataset, oar_executor_failed_row(executor));
  oar_error *explained = oar_errorf(code, "%s (%s%s)", oar_error_message(error), when, blame);
  oar_error_free(error);
  return explained;
}
