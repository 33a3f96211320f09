// Selects columns of a table as users name them, in a model file or after a file's name.
#ifndef OARLOCK_DATA_TABLE_COLUMNS_H_
#define OARLOCK_DATA_TABLE_COLUMNS_H_

#include "base/arena.h"
#include "base/error.h"
#include "data/table/table.h"

// A list of column indices. The functions below append to one, in the table's arena.
typedef OAR_LIST(size_t) oar_column_list;

// Finds the one column that has this name, exactly or else folded.
oar_error *oar_table_find(oar_table *table, const char *name, size_t *column);

// Appends the columns that a selector means. A selector is a name, a number from 1, a range
// FIRST..LAST of either whose ends may be left out, or several of these with commas between.
oar_error *oar_table_select(oar_table *table, const char *selector, oar_column_list *selected);

// Appends the columns of each of `count` selectors.
oar_error *oar_table_select_each(oar_table *table, const char *const *selectors, size_t count,
                                 oar_column_list *selected);

// Appends every column that has a name and that no input has taken.
oar_error *oar_table_select_remaining(oar_table *table, oar_column_list *selected);

#endif  // OARLOCK_DATA_TABLE_COLUMNS_H_
