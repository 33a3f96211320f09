// Finds the name that a misspelt one was probably meant to be.
#ifndef OARLOCK_BASE_SUGGEST_H_
#define OARLOCK_BASE_SUGGEST_H_

#include "base/text.h"

// Starts as {.name = the_unknown_name}.
typedef struct {
  const char *name;
  const char *nearest;
  size_t distance;
} oar_suggestion;

void oar_suggestion_consider(oar_suggestion *suggestion, const char *candidate);

// `; did you mean "NEAREST"?`, or nothing if no candidate was near.
oar_phrase oar_suggestion_phrase(const oar_suggestion *suggestion);

#endif  // OARLOCK_BASE_SUGGEST_H_
