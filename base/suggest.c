#include "base/suggest.h"

#include <string.h>

enum { LONGEST_NAME = 96 };

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static bool alike(char a, char b) { return (a | ' ') == (b | ' '); }

// Insertions, deletions, replacements and swaps of neighbours, regardless of letter case.
static size_t edit_distance(const char *a, size_t rows, const char *b, size_t columns) {
  size_t cost[3][LONGEST_NAME + 1] = {0};  // The last three rows of the usual matrix.
  for (size_t j = 0; j <= columns; j++) cost[0][j] = j;
  for (size_t i = 1; i <= rows; i++) {
    size_t *row = cost[i % 3];
    const size_t *above = cost[(i + 2) % 3];
    const size_t *two_above = cost[(i + 1) % 3];
    row[0] = i;
    for (size_t j = 1; j <= columns; j++) {
      row[j] =
          smaller(smaller(above[j], row[j - 1]) + 1, above[j - 1] + !alike(a[i - 1], b[j - 1]));
      if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1])) {
        row[j] = smaller(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return cost[rows % 3][columns];
}

void oar_suggestion_consider(oar_suggestion *suggestion, const char *candidate) {
  size_t length = strlen(suggestion->name);
  size_t candidate_length = strlen(candidate);
  if (length > LONGEST_NAME || candidate_length > LONGEST_NAME) return;
  size_t distance = edit_distance(suggestion->name, length, candidate, candidate_length);
  if (distance > (length + 2) / 3 || distance >= length) return;
  if (suggestion->nearest && distance >= suggestion->distance) return;
  suggestion->nearest = candidate;
  suggestion->distance = distance;
}

oar_phrase oar_suggestion_phrase(const oar_suggestion *suggestion) {
  if (!suggestion->nearest) return (oar_phrase){""};
  return oar_phrasef("; did you mean \"%s\"?", suggestion->nearest);
}
