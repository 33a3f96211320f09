// The metrics cache is a linked list, so that its entries never move.
#include "executor/metrics_cache.h"

#include <stdlib.h>
#include <string.h>

typedef struct oar_cached_metrics {
  struct oar_cached_metrics *next;
  oar_metrics metrics;
} cache_entry;

static bool has_names(const oar_metrics *metrics, const char *const *names, size_t count) {
  if (metrics->formula->results.count != count) return false;
  for (size_t i = 0; i < count; i++) {
    if (strcmp(metrics->names[i], names[i]) != 0) return false;
  }
  return true;
}

static void free_entry(cache_entry *cached) {
  oar_metrics_free(&cached->metrics);
  free(cached);
}

oar_error *oar_metrics_cache_get(oar_metrics_cache *cache, oar_graph *complete,
                                 const char *const *names, size_t count,
                                 const oar_metrics **metrics) {
  for (const cache_entry *cached = cache->first; cached; cached = cached->next) {
    if (has_names(&cached->metrics, names, count)) {
      *metrics = &cached->metrics;
      return NULL;
    }
  }
  cache_entry *added = calloc(1, sizeof *added);
  if (!added) return oar_out_of_memory();
  oar_error *error = oar_metrics_init(complete, names, count, &added->metrics);
  if (error) {
    free_entry(added);
    return error;
  }
  added->next = cache->first;
  cache->first = added;
  *metrics = &added->metrics;
  return NULL;
}

void oar_metrics_cache_free(oar_metrics_cache *cache) {
  while (cache->first) {
    cache_entry *cached = cache->first;
    cache->first = cached->next;
    free_entry(cached);
  }
}
