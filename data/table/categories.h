// Finds the categories in a column of words. Each distinct cell is a spelling. Some spellings mark
// a missing value, and the others are grouped into categories, most of which have just one
// spelling.
//
// This is a matter of how the file was written, so all rows count, including held-out ones. Call
// oar_count_spellings(), decide which markers are really categories, and call
// oar_group_spellings().
#ifndef OARLOCK_DATA_TABLE_CATEGORIES_H_
#define OARLOCK_DATA_TABLE_CATEGORIES_H_

#include "base/arena.h"
#include "base/error.h"
#include "base/hash_table.h"
#include "data/table/table.h"

typedef OAR_LIST(const char *) oar_name_list;

bool oar_name_list_has(const oar_name_list *list, const char *name);

// Flags for the reasons to think that a missing-value marker, such as "NA", is really a category.
typedef enum {
  OAR_HINT_COMMON = 1 << 0,        // The marker is about as common as a category.
  OAR_HINT_OTHER_MARKER = 1 << 1,  // The marker is common, and the column has another too.
  OAR_HINT_CODE = 1 << 2,          // The marker is "NA" among two-capital codes such as "EU".
  OAR_HINT_ANY = OAR_HINT_COMMON | OAR_HINT_OTHER_MARKER | OAR_HINT_CODE,
  // The hints that make a marker a category of a feature, unless missing rows are to be dropped.
  OAR_HINT_STRONG = OAR_HINT_OTHER_MARKER | OAR_HINT_CODE,
} oar_category_hint;

typedef struct oar_category_spelling {
  const char *text;
  int64_t first_row;
  int64_t count;    // Number of rows. Grouping adds those of equivalent spellings.
  bool is_missing;  // Whether the spelling is taken to mark a missing value.
  unsigned hints;   // For a marker, a set of oar_category_hint.
  const struct oar_category_spelling
      *canonical;  // The spelling that names the category; often this one.
} oar_category_spelling;

// This starts as all zeros, and is allocated in the table's arena.
typedef struct {
  OAR_LIST(oar_category_spelling *) spellings;  // In order of first appearance.
  oar_hash_table by_text;

  // oar_group_spellings() sets the other fields.
  oar_name_list names;    // The canonical spellings, sorted.
  int64_t missing_count;  // Number of rows with a missing value.
  const oar_category_spelling
      *variant;  // An example of a rare variant that joined a category, or NULL.
  // Two spellings that fold alike but are both in regular use, the commoner first, or NULLs.
  const oar_category_spelling *conflict[2];
} oar_categories;

// Counts a column's spellings, and flags the missing-value markers. `are_classes` says that the
// column is a target. The caller may then clear `is_missing` for a marker that is a category.
oar_error *oar_count_spellings(oar_table *table, size_t column, bool are_classes,
                               oar_categories *categories);

// Turns each marker that has any of `hints` into a category.
void oar_keep_hinted_markers(oar_categories *categories, unsigned hints);

// Returns the first marker that has any of `hints` and still counts as missing, or NULL.
const oar_category_spelling *oar_find_hinted_marker(const oar_categories *categories,
                                                    unsigned hints);

// Groups the spellings into categories. A rare variant joins the common spelling that it folds to,
// as one "Male" does among hundreds of "male". Numbers such as "01234" and "1234", and codes of one
// or two characters such as "a" and "A", always stay apart. As classes, "1.0" and "1" are one.
oar_error *oar_group_spellings(oar_table *table, bool are_classes, oar_categories *categories);

// Fails if two spellings conflict, since they may be one class or two. `remedy` tells the user how
// to keep both.
oar_error *oar_check_classes_differ(const oar_table *table, size_t column,
                                    const oar_categories *categories, const char *remedy);

#endif  // OARLOCK_DATA_TABLE_CATEGORIES_H_
