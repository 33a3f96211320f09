// The lists of metrics that an executor has broken into statistics. Doing so adds newly named ops
// to the graph, so each list is done only once: a later run with the same metrics then fetches the
// same names, and finds its plans in the plan cache.
#ifndef OARLOCK_EXECUTOR_METRICS_CACHE_H_
#define OARLOCK_EXECUTOR_METRICS_CACHE_H_

#include "passes/metrics/metrics.h"

// Initialise it as {0}.
typedef struct {
  struct oar_cached_metrics *first;
} oar_metrics_cache;

// Finds the named metrics, or else adds their statistics to `complete`. The result lives as long as
// the cache.
oar_error *oar_metrics_cache_get(oar_metrics_cache *cache, oar_graph *complete,
                                 const char *const *names, size_t count,
                                 const oar_metrics **metrics);
void oar_metrics_cache_free(oar_metrics_cache *cache);

#endif  // OARLOCK_EXECUTOR_METRICS_CACHE_H_
