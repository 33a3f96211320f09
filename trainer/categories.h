// The different words in a column of a table.
#ifndef OARLOCK_TRAINER_CATEGORIES_H_
#define OARLOCK_TRAINER_CATEGORIES_H_

#include "trainer/selection.h"
#include "trainer/sheet.h"

typedef OAR_LIST(const char *) oar_name_list;

// Words that fold to the same are one, which goes by its most common spelling. That is not so for
// codes of one or two characters, such as "a" and "A".
typedef struct {
  oar_name_list names;  // Sorted.
  int64_t gaps;
  const char *variant, *usual;  // Two spellings that were taken as one, if any were.
} oar_categories;

oar_error *oar_find_categories(oar_sheet *sheet, size_t column, const oar_selection *rows,
                               oar_categories *categories);

#endif  // OARLOCK_TRAINER_CATEGORIES_H_
