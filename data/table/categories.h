// The different words in a column of a table: which are one category, and which mark a gap. That is
// a matter of how the file was written, so all of its rows have a say, held out or not.
#ifndef OARLOCK_DATA_TABLE_CATEGORIES_H_
#define OARLOCK_DATA_TABLE_CATEGORIES_H_

#include "data/table/table.h"

typedef OAR_LIST(const char *) oar_name_list;

bool oar_name_list_has(const oar_name_list *list, const char *name);

// How much reason there is to think that a word such as "NA" names a category and marks no gap.
typedef enum {
  OAR_DOUBT_NONE,
  OAR_DOUBT_COMMON,    // It is about as common as a category.
  OAR_DOUBT_DISTINCT,  // It is that common, and the column marks gaps in another way too.
  OAR_DOUBT_CODE,      // It is "NA" among other codes of two capitals, such as "EU".
} oar_doubt;

typedef struct oar_spelling {
  const char *text;
  int64_t first_row;
  int64_t count;  // Of its rows, and those of the spellings that have joined it.
  bool is_missing;
  oar_doubt doubt;
  const struct oar_spelling *usual;  // The one that names its category, which may be itself.
} oar_spelling;

// Starts as {0}, and uses the table's memory.
typedef struct {
  OAR_LIST(oar_spelling *) spellings;
  oar_hash_table by_text;
  // The rest is set by oar_group_spellings().
  oar_name_list names;  // Sorted.
  int64_t gaps;
  const oar_spelling *stray;      // One that has joined another, if any has.
  const oar_spelling *rivals[2];  // Two that differ only as a stray does, but are both in use.
} oar_categories;

// The caller may then clear `is_missing` for the words that it takes for categories.
oar_error *oar_count_spellings(oar_table *table, size_t column, bool are_classes,
                               oar_categories *categories);
void oar_keep_doubtful_words(oar_categories *categories, oar_doubt least);
// The first that is still taken for a gap, or NULL.
const oar_spelling *oar_find_doubtful_word(const oar_categories *categories, oar_doubt least);

// Each spelling is a category, but a few strays join the usual one that they fold to, as "Male"
// does among hundreds of "male". Numbers such as "01234" and "1234", and codes of one or two
// characters such as "a" and "A", always stay apart. As classes, "1.0" and "1" are always one.
oar_error *oar_group_spellings(oar_table *table, bool are_classes, oar_categories *categories);

// Refuses rivals, which may be one class or two. `remedy` says how to keep both.
oar_error *oar_check_classes_differ(const oar_table *table, size_t column,
                                    const oar_categories *categories, const char *remedy);

#endif  // OARLOCK_DATA_TABLE_CATEGORIES_H_
