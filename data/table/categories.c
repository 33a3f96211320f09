// Groups spellings in two rounds, each of which hashes them by a key. The first round merges
// spellings that are equivalent, however common they are. The second merges spellings that only
// fold alike, if all but one of them are rare.
#include "data/table/categories.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "data/table/cell.h"

enum {
  MAX_CODE_LENGTH = 2,  // A word of up to this many characters is a code, whose case matters.
  RARE_RATIO = 15,      // A variant is rare if the canonical spelling is this many times as common.
  MIN_COMMON_ROWS = 3,
};

bool oar_name_list_has(const oar_name_list *list, const char *name) {
  OAR_EACH (item, *list) {
    if (strcmp(*item, name) == 0) return true;
  }
  return false;
}

// ---- Counting, and missing-value markers --------------------------------------------------------

static bool is_two_capitals(const char *text) {
  return strlen(text) == 2 && strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == 2;
}

// A spelling is common if it is in a tenth of the rows, and in half as many as the average
// spelling.
static bool is_common(const oar_categories *categories, const oar_category_spelling *spelling,
                      int64_t rows) {
  int64_t spellings = (int64_t)categories->spellings.count;
  int64_t count = spelling->count;
  return count >= MIN_COMMON_ROWS && 10 * count >= rows && 2 * spellings * count >= rows;
}

static void add_hints(oar_categories *categories, int64_t rows) {
  size_t markers = 0, codes = 0;
  OAR_EACH (item, categories->spellings) {
    if ((*item)->is_missing) {
      markers++;
    } else if (is_two_capitals((*item)->text)) {
      codes++;
    }
  }
  bool is_mostly_codes = 2 * codes > categories->spellings.count - markers;
  OAR_EACH (item, categories->spellings) {
    oar_category_spelling *spelling = *item;
    if (!spelling->is_missing || !*spelling->text) continue;
    if (is_common(categories, spelling, rows)) {
      spelling->hints |= OAR_HINT_COMMON;
      if (markers > 1) spelling->hints |= OAR_HINT_OTHER_MARKER;
    }
    if (is_mostly_codes && is_two_capitals(spelling->text)) spelling->hints |= OAR_HINT_CODE;
  }
}

// Returns NULL if memory ran out.
static oar_category_spelling *add_spelling(oar_arena *arena, oar_categories *categories,
                                           const char *text, int64_t row) {
  oar_category_spelling *spelling = OAR_NEW(arena, oar_category_spelling, 1);
  if (!spelling) return NULL;
  *spelling = (oar_category_spelling){
      .text = text,
      .first_row = row,
      .is_missing = oar_cell_is_missing_word(text),
      .canonical = spelling,
  };
  if (!oar_hash_table_put(arena, &categories->by_text, text, spelling)) return NULL;
  return OAR_PUSH(arena, categories->spellings, spelling) ? spelling : NULL;
}

// Returns whether the column has numbers, and otherwise only missing values.
static bool is_numeric(const oar_categories *categories) {
  bool has_numbers = false;
  OAR_EACH (item, categories->spellings) {
    if (oar_cell_is_number((*item)->text)) {
      has_numbers = true;
    } else if (!oar_cell_is_missing_number((*item)->text)) {
      return false;
    }
  }
  return has_numbers;
}

oar_error *oar_count_spellings(oar_table *table, size_t column, bool are_classes,
                               oar_categories *categories) {
  for (int64_t row = 0; row < table->rows; row++) {
    const char *cell = oar_table_cell(table, row, column);
    oar_category_spelling *spelling = oar_hash_table_get(&categories->by_text, cell);
    if (!spelling) spelling = add_spelling(&table->arena, categories, cell, row);
    if (!spelling) return oar_out_of_memory();
    spelling->count++;
  }
  // Among numbers, a marker can only mean a missing value.
  if (!is_numeric(categories)) {
    add_hints(categories, table->rows);
  } else if (are_classes) {
    OAR_EACH (item, categories->spellings) {
      (*item)->is_missing = oar_cell_is_missing_number((*item)->text);
    }
  }
  return NULL;
}

void oar_keep_hinted_markers(oar_categories *categories, unsigned hints) {
  OAR_EACH (item, categories->spellings) {
    if ((*item)->hints & hints) (*item)->is_missing = false;
  }
}

const oar_category_spelling *oar_find_hinted_marker(const oar_categories *categories,
                                                    unsigned hints) {
  OAR_EACH (item, categories->spellings) {
    if ((*item)->is_missing && ((*item)->hints & hints)) return *item;
  }
  return NULL;
}

// ---- Grouping -----------------------------------------------------------------------------------

// Returns the key that a group's spellings share, or NULL if memory ran out.
typedef const char *key_function(oar_arena *arena, const char *text);

// Returns "3" for "+3" and for "3.0", which is how programs write whole numbers. "3.000" is left as
// it is, because it may be three thousand.
static const char *plain_number(oar_arena *arena, const char *number) {
  if (*number == '+') number++;
  size_t whole_length = strcspn(number, ".,");
  const char *fraction = number + whole_length;
  if (*fraction) fraction++;
  size_t zeros = strspn(fraction, "0");
  if (fraction[zeros] || zeros == 3) return number;
  return oar_arena_printf(arena, "%.*s", (int)whole_length, number);
}

static const char *class_key(oar_arena *arena, const char *text) {
  return oar_cell_is_number(text) ? plain_number(arena, text) : oar_cell_composed(arena, text);
}

static const char *variant_key(oar_arena *arena, const char *text) {
  if (oar_cell_is_number(text)) return plain_number(arena, text);
  const char *folded = oar_cell_folded(arena, text);
  if (!folded) return NULL;
  bool is_code = oar_utf8_length(folded, strlen(folded)) <= MAX_CODE_LENGTH;
  return is_code ? text : folded;
}

static bool is_rare(const oar_category_spelling *variant, const oar_category_spelling *canonical) {
  if (variant->count == 1) return canonical->count > 1;
  return RARE_RATIO * variant->count <= canonical->count;
}

// The two commonest of the spellings that share a key.
typedef struct {
  oar_category_spelling *commonest;
  const oar_category_spelling *runner_up;  // NULL if the group has one spelling.
} spelling_group;

// Returns an array with each spelling's group, or NULL if memory ran out. A spelling that is
// missing, or has already joined another, has no group.
static spelling_group **find_groups(oar_arena *arena, const oar_categories *categories,
                                    key_function *key_of) {
  spelling_group **groups = OAR_NEW(arena, spelling_group *, categories->spellings.count);
  oar_hash_table by_key = {0};
  for (size_t i = 0; groups && i < categories->spellings.count; i++) {
    oar_category_spelling *spelling = categories->spellings.items[i];
    if (spelling->is_missing || spelling->canonical != spelling) continue;
    const char *key = key_of(arena, spelling->text);
    if (!key) return NULL;
    spelling_group *group = oar_hash_table_get(&by_key, key);
    if (!group) group = OAR_NEW(arena, spelling_group, 1);
    if (!group || !oar_hash_table_put(arena, &by_key, key, group)) return NULL;
    if (!group->commonest || spelling->count > group->commonest->count) {
      group->runner_up = group->commonest;
      group->commonest = spelling;
    } else if (!group->runner_up || spelling->count > group->runner_up->count) {
      group->runner_up = spelling;
    }
    groups[i] = group;
  }
  return groups;
}

static oar_error *join_equivalents(oar_arena *arena, oar_categories *categories,
                                   key_function *key_of) {
  spelling_group **groups = find_groups(arena, categories, key_of);
  if (!groups) return oar_out_of_memory();
  for (size_t i = 0; i < categories->spellings.count; i++) {
    oar_category_spelling *spelling = categories->spellings.items[i];
    if (!groups[i] || groups[i]->commonest == spelling) continue;
    spelling->canonical = groups[i]->commonest;
    groups[i]->commonest->count += spelling->count;
  }
  return NULL;
}

// If two spellings of a group are both in regular use, their difference means something. Then no
// spelling of that group joins another, however rare it is.
static oar_error *join_rare_variants(oar_arena *arena, oar_categories *categories) {
  spelling_group **groups = find_groups(arena, categories, variant_key);
  if (!groups) return oar_out_of_memory();
  for (size_t i = 0; i < categories->spellings.count; i++) {
    oar_category_spelling *spelling = categories->spellings.items[i];
    const spelling_group *group = groups[i];
    if (!group || group->commonest == spelling) continue;
    if (is_rare(group->runner_up, group->commonest)) {
      spelling->canonical = group->commonest;
      categories->variant = spelling;
    } else {
      categories->conflict[0] = group->commonest;
      categories->conflict[1] = group->runner_up;
    }
  }
  return NULL;
}

oar_error *oar_group_spellings(oar_table *table, bool are_classes, oar_categories *categories) {
  OAR_TRY(join_equivalents(&table->arena, categories, are_classes ? class_key : oar_cell_composed));
  OAR_TRY(join_rare_variants(&table->arena, categories));
  oar_name_list *names = &categories->names;
  OAR_EACH (item, categories->spellings) {
    oar_category_spelling *spelling = *item;
    // The spelling that this one joined in the first round may have joined another in the second.
    spelling->canonical = spelling->canonical->canonical;
    if (spelling->is_missing) {
      categories->missing_count += spelling->count;
    } else if (spelling->canonical == spelling) {
      if (!OAR_PUSH(&table->arena, *names, spelling->text)) return oar_out_of_memory();
    }
  }
  if (names->count) qsort(names->items, names->count, sizeof *names->items, oar_cell_compare);
  return NULL;
}

oar_error *oar_check_classes_differ(const oar_table *table, size_t column,
                                    const oar_categories *categories, const char *remedy) {
  const oar_category_spelling *commoner = categories->conflict[0];
  const oar_category_spelling *rarer = categories->conflict[1];
  if (!rarer) return NULL;
  return oar_table_cell_error(table, rarer->first_row, column,
                              "\"%s\" (%" PRId64 " row%s) and \"%s\" (%" PRId64
                              ") may be one class or two; spell them alike or, to keep both, %s",
                              rarer->text, rarer->count, rarer->count == 1 ? "" : "s",
                              commoner->text, commoner->count, remedy);
}
