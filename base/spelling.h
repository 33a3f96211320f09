// Finds the name that a misspelt one was probably meant to be. This file depends on nothing else in
// the library, so that the command line can link it too.
#ifndef OARLOCK_BASE_SPELLING_H_
#define OARLOCK_BASE_SPELLING_H_

#include <stdbool.h>
#include <stddef.h>

// Starts as {.name = the_unknown_name}, and is then shown each candidate.
typedef struct {
  const char *name;
  // Whether the name may have been shortened, as a flag or a command that is typed by hand often
  // is. "--batch" is then near enough to "--batch-size".
  bool may_be_abbreviated;
  const char *nearest;  // The nearest candidate so far, or NULL if none has been near enough.
  size_t distance;      // The edit distance to `nearest`.
} oar_suggestion;

// Keeps `candidate`, without copying it, if it is near enough and nearer than all before it.
void oar_suggestion_consider(oar_suggestion *suggestion, const char *candidate);

#endif  // OARLOCK_BASE_SPELLING_H_
