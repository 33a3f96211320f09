// Errors that concern both a data set's current batch and the executor that steps on it.
#include "trainer/batch_errors.h"

#include "executor/executor.h"

oar_error *oar_dataset_agree(const oar_dataset *dataset, oar_executor *executor, oar_error *own) {
  return oar_dataset_may_be_mapped(dataset) ? oar_executor_agree(executor, own, 0, "batch") : own;
}

oar_error *oar_dataset_explain(oar_dataset *dataset, const oar_executor *executor, oar_error *error,
                               const char *when) {
  oar_error_code code = oar_error_get_code(error);
  if (code == OAR_ERROR_ARGUMENT) return oar_error_prefix(error, "the %s data", dataset->split);
  if (code != OAR_ERROR_STEP) return error;
  oar_error *fuller =
      oar_errorf(code, "%s (%s%s)", oar_error_message(error), when,
                 oar_dataset_locate_fault(dataset, oar_executor_failed_row(executor)));
  oar_error_free(error);
  return fuller;
}
