#include "trainer/categories.h"

#include <stdlib.h>

#include "proto/utf8.h"
#include "trainer/cell.h"

enum { LONGEST_CODE = 2 };

typedef struct {
  const char *text;
  const char *key;  // Which the spellings of one word share.
  int64_t count;
} spelling;

typedef OAR_LIST(spelling *) spelling_list;

// NULL if memory ran out.
static spelling *new_spelling(oar_arena *arena, const char *text) {
  const char *folded = oar_cell_folded(arena, text);
  if (!folded) return NULL;
  bool is_code =
      oar_utf8_width(folded, strlen(folded)) <= LONGEST_CODE && !oar_cell_is_number(text);
  return oar_arena_copy(arena, &(spelling){text, is_code ? text : folded}, 1, sizeof(spelling));
}

static oar_error *count_spellings(oar_sheet *sheet, size_t column, const oar_selection *rows,
                                  spelling_list *spellings, int64_t *gaps) {
  oar_table by_text = {0};
  for (int64_t i = 0; i < rows->count; i++) {
    const char *cell = oar_sheet_cell(sheet, oar_selection_row(rows, i), column);
    spelling *found = oar_table_get(&by_text, cell);
    if (!found && oar_cell_is_missing_word(cell)) {
      ++*gaps;
      continue;
    }
    if (!found) {
      found = new_spelling(&sheet->arena, cell);
      if (!found || !oar_table_put(&sheet->arena, &by_text, cell, found) ||
          !OAR_PUSH(&sheet->arena, *spellings, found)) {
        return oar_out_of_memory();
      }
    }
    found->count++;
  }
  return NULL;
}

oar_error *oar_find_categories(oar_sheet *sheet, size_t column, const oar_selection *rows,
                               oar_categories *categories) {
  *categories = (oar_categories){0};
  spelling_list spellings = {0};
  OAR_TRY(count_spellings(sheet, column, rows, &spellings, &categories->gaps));
  oar_table usual = {0};
  OAR_EACH (s, spellings) {
    const spelling *rival = oar_table_get(&usual, (*s)->key);
    if (rival && rival->count >= (*s)->count) continue;
    if (!oar_table_put(&sheet->arena, &usual, (*s)->key, *s)) return oar_out_of_memory();
  }
  oar_name_list *names = &categories->names;
  OAR_EACH (s, spellings) {
    const spelling *chosen = oar_table_get(&usual, (*s)->key);
    if (chosen != *s) {
      categories->variant = (*s)->text;
      categories->usual = chosen->text;
    } else if (!OAR_PUSH(&sheet->arena, *names, chosen->text)) {
      return oar_out_of_memory();
    }
  }
  if (names->count) qsort(names->items, names->count, sizeof *names->items, oar_cell_order);
  return NULL;
}
