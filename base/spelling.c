// Compares names by their restricted Damerau-Levenshtein distance, ignoring letter case.
#include "base/spelling.h"

#include <string.h>

enum { MAX_NAME_LENGTH = 96 };  // Longer names get no suggestion, and are never suggested.

static size_t min(size_t a, size_t b) { return a < b ? a : b; }

// Setting this bit turns an ASCII letter into lower case. tolower() would depend on the locale.
static bool same_letter(char a, char b) { return (a | 0x20) == (b | 0x20); }

// Returns the least cost of turning `a` into `b`. Inserting or deleting a letter, or swapping two
// neighbours, costs 1.
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length,
                            size_t replacement_cost) {
  // Row i, column j is the distance between the first i letters of `a` and the first j of `b`. Only
  // the latest three rows are kept.
  size_t rows[3][MAX_NAME_LENGTH + 1] = {0};
  for (size_t j = 0; j <= b_length; j++) rows[0][j] = j;
  for (size_t i = 1; i <= a_length; i++) {
    size_t *row = rows[i % 3];
    const size_t *above = rows[(i + 2) % 3];
    const size_t *two_above = rows[(i + 1) % 3];
    row[0] = i;
    for (size_t j = 1; j <= b_length; j++) {
      size_t by_replacing = above[j - 1] + (same_letter(a[i - 1], b[j - 1]) ? 0 : replacement_cost);
      size_t by_deleting = above[j] + 1;
      size_t by_inserting = row[j - 1] + 1;
      row[j] = min(by_replacing, min(by_deleting, by_inserting));
      bool is_swapped =
          i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]);
      if (is_swapped) row[j] = min(row[j], two_above[j - 2] + 1);
    }
  }
  return rows[a_length % 3][b_length];
}

void oar_suggestion_consider(oar_suggestion *suggestion, const char *candidate) {
  size_t length = strlen(suggestion->name);
  size_t candidate_length = strlen(candidate);
  if (!length || length > MAX_NAME_LENGTH || candidate_length > MAX_NAME_LENGTH) return;
  // A typing error changes up to a third of the name, and never all of it.
  size_t limit = min((length + 2) / 3, length - 1);
  size_t replacement_cost = 1;
  if (suggestion->may_be_abbreviated) {
    // An abbreviation may leave out half of the candidate. So that this higher limit does not admit
    // unrelated names, a wrong letter counts double.
    limit = (candidate_length + 1) / 2;
    replacement_cost = 2;
  }
  size_t distance =
      edit_distance(suggestion->name, length, candidate, candidate_length, replacement_cost);
  if (distance > limit) return;
  if (suggestion->nearest && distance >= suggestion->distance) return;
  suggestion->nearest = candidate;
  suggestion->distance = distance;
}
