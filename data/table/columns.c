// Parses column selectors. A column's name always wins over syntax, so a column may be called
// "a,b", "a..b" or "2".
//
// If the header may be a row of data, a selector that does not use a name from it is refused:
// otherwise that row could be dropped without anyone noticing.
#include "data/table/columns.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash_table.h"
#include "base/suggest.h"
#include "base/text.h"
#include "data/table/cell.h"

static oar_error *no_such_column(const oar_table *table, const char *name) {
  enum { MAX_LIST_LENGTH = 100 };
  oar_suggestion suggestion = {.name = name};
  oar_phrase list = {""};
  for (size_t i = 0; i < table->width; i++) {
    const char *candidate = table->columns[i].name;
    oar_suggestion_consider(&suggestion, candidate);
    if (strlen(list.text) <= MAX_LIST_LENGTH) {
      list = oar_phrasef("%s%s\"%.40s\"", list.text, i ? ", " : "", candidate);
    } else if (i + 1 == table->width) {
      list = oar_phrasef("%s, ...", list.text);
    }
  }
  return oar_errorf(OAR_ERROR_DATA, "%s: has no column \"%s\", only %s%s", table->path, name,
                    list.text, oar_suggestion_phrase(&suggestion).text);
}

oar_error *oar_table_find(oar_table *table, const char *name, size_t *column) {
  const oar_table_column *found = oar_table_lookup(table, name);
  if (table->arena.failed) return oar_out_of_memory();
  if (!found) return no_such_column(table, name);
  if (found == &oar_ambiguous_column) {
    return oar_errorf(OAR_ERROR_DATA, "%s: several columns are called \"%s\"; rename them",
                      table->path, name);
  }
  *column = (size_t)(found - table->columns);
  return NULL;
}

static oar_error *check_header_is_certain(const oar_table *table) {
  if (!table->header_may_be_a_row) return NULL;
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: line %zu may be a header or a row; choose its columns by name, or put a "
                    "header of words on top",
                    table->path, table->header->line);
}

static oar_error *find_name_or_number(oar_table *table, const char *word, size_t *column) {
  bool is_digits = strspn(word, "0123456789") == strlen(word);
  size_t number = is_digits ? strtoul(word, NULL, 10) : 0;
  if (number < 1 || number > table->width) return oar_table_find(table, word, column);
  *column = number - 1;
  if (oar_table_lookup(table, word)) OAR_TRY(oar_table_find(table, word, column));
  // A first line such as 0,1,2 has the number as a name too, but that does not make it a header.
  return check_header_is_certain(table);
}

// Appends the named columns from `from` to `to`. An empty end means the table's first or last.
static oar_error *select_range(oar_table *table, const char *from, const char *to,
                               oar_column_list *selected) {
  size_t first = 0, last = table->width - 1;
  if (*from) OAR_TRY(find_name_or_number(table, from, &first));
  if (*to) OAR_TRY(find_name_or_number(table, to, &last));
  if (!*from && !*to) OAR_TRY(check_header_is_certain(table));
  if (last < first) {
    return oar_errorf(OAR_ERROR_DATA, "%s: column \"%s\" comes after \"%s\"", table->path, from,
                      table->columns[last].name);
  }
  for (size_t i = first; i <= last; i++) {
    if (!*table->columns[i].name) continue;
    if (!OAR_PUSH(&table->arena, *selected, i)) return oar_out_of_memory();
  }
  return NULL;
}

// Appends one column or one range. This may write to `item`.
static oar_error *select_item(oar_table *table, char *item, oar_column_list *selected) {
  char *dots = oar_table_lookup(table, item) ? NULL : strstr(item, "..");
  if (dots) {
    *dots = '\0';
    return select_range(table, item, dots + strlen(".."), selected);
  }
  size_t column = 0;
  OAR_TRY(find_name_or_number(table, item, &column));
  return OAR_PUSH(&table->arena, *selected, column) ? NULL : oar_out_of_memory();
}

// A selector such as "1,2" also folds to the number 1.2, so a number must match a name exactly.
static bool is_one_name(oar_table *table, const char *selector) {
  if (oar_hash_table_get(&table->by_name, selector)) return true;
  return !oar_cell_is_number(selector) && oar_table_lookup(table, selector);
}

oar_error *oar_table_select(oar_table *table, const char *selector, oar_column_list *selected) {
  char *rest = oar_arena_string(&table->arena, selector);
  if (!rest) return oar_out_of_memory();
  if (is_one_name(table, rest)) return select_item(table, rest, selected);
  while (rest) {
    char *item = strsep(&rest, ",");
    OAR_TRY(select_item(table, item + strspn(item, " "), selected));
  }
  return NULL;
}

oar_error *oar_table_select_each(oar_table *table, const char *const *selectors, size_t count,
                                 oar_column_list *selected) {
  for (size_t i = 0; i < count; i++) OAR_TRY(oar_table_select(table, selectors[i], selected));
  return NULL;
}

oar_error *oar_table_select_remaining(oar_table *table, oar_column_list *selected) {
  bool header_was_used = false;  // Whether another input has taken a column that a word names.
  for (size_t i = 0; i < table->width; i++) {
    const oar_table_column *column = &table->columns[i];
    if (column->is_taken && !oar_cell_is_number(column->name)) header_was_used = true;
    if (column->is_taken || !*column->name) continue;
    if (!OAR_PUSH(&table->arena, *selected, i)) return oar_out_of_memory();
  }
  return header_was_used ? NULL : check_header_is_certain(table);
}
