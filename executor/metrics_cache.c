// An executor splits each list of metrics once, so that later runs find their plans again.
#include <stdlib.h>

#include "executor/internal.h"
#include "passes/graph/loss_check.h"

struct oar_known_metrics {
  struct oar_known_metrics *next;
  oar_metrics metrics;
};

static bool are_of(const oar_metrics *metrics, const char *const *names, size_t count) {
  if (metrics->formula->results.count != count) return false;
  for (size_t i = 0; i < count; i++) {
    if (strcmp(metrics->names[i], names[i]) != 0) return false;
  }
  return true;
}

oar_error *oar_executor_metrics(oar_executor *executor, const char *const *names, size_t count,
                                const oar_metrics **metrics) {
  struct oar_known_metrics *known = executor->metrics;
  while (known && !are_of(&known->metrics, names, count)) known = known->next;
  if (!known) {
    known = calloc(1, sizeof *known);
    if (!known) return oar_out_of_memory();
    oar_error *error = oar_metrics_split(executor->complete, names, count, &known->metrics);
    if (error) {
      oar_metrics_free(&known->metrics);
      free(known);
      return error;
    }
    known->next = executor->metrics;
    executor->metrics = known;
  }
  *metrics = &known->metrics;
  return NULL;
}

void oar_known_metrics_free(oar_executor *executor) {
  for (struct oar_known_metrics *known; (known = executor->metrics); free(known)) {
    executor->metrics = known->next;
    oar_metrics_free(&known->metrics);
  }
}

oar_error *oar_executor_check_loss(oar_executor *executor, const char *loss) {
  return oar_check_loss_of_updates(executor->complete, loss);
}
