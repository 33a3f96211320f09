#include "data/table/categories.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "data/table/cell.h"

enum {
  LONGEST_CODE = 2,
  STRAY_RATIO = 15,   // The usual spelling is at least this much more common than a stray.
  FEWEST_COMMON = 3,  // Rows of a common word.
};

bool oar_name_list_has(const oar_name_list *list, const char *name) {
  OAR_EACH (item, *list) {
    if (strcmp(*item, name) == 0) return true;
  }
  return false;
}

// ---- Gaps ---------------------------------------------------------------------------------------

static bool is_two_capitals(const char *text) {
  return strlen(text) == 2 && strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == 2;
}

// In a tenth of the rows, and in half as many as an even share.
static bool is_common(const oar_categories *categories, const oar_spelling *s, int64_t rows) {
  int64_t spellings = (int64_t)categories->spellings.count;
  return s->count >= FEWEST_COMMON && 10 * s->count >= rows && 2 * spellings * s->count >= rows;
}

static void weigh_gaps(oar_categories *categories, int64_t rows) {
  size_t gaps = 0, codes = 0;
  OAR_EACH (s, categories->spellings) {
    gaps += (*s)->is_missing;
    codes += !(*s)->is_missing && is_two_capitals((*s)->text);
  }
  bool are_codes = 2 * codes > categories->spellings.count - gaps;
  OAR_EACH (item, categories->spellings) {
    oar_spelling *s = *item;
    if (!s->is_missing || !*s->text) continue;
    if (is_common(categories, s, rows)) s->doubt = gaps > 1 ? OAR_DOUBT_DISTINCT : OAR_DOUBT_COMMON;
    if (are_codes && is_two_capitals(s->text)) s->doubt = OAR_DOUBT_CODE;
  }
}

oar_error *oar_count_spellings(oar_table *table, size_t column, bool are_classes,
                               oar_categories *categories) {
  bool has_words = false;
  for (int64_t row = 0; row < table->rows; row++) {
    const char *cell = oar_table_cell(table, row, column);
    oar_spelling *s = oar_hash_table_get(&categories->by_text, cell);
    if (!s) {
      s = OAR_NEW(&table->arena, oar_spelling, 1);
      if (!s || !oar_hash_table_put(&table->arena, &categories->by_text, cell, s) ||
          !OAR_PUSH(&table->arena, categories->spellings, s)) {
        return oar_out_of_memory();
      }
      *s = (oar_spelling){
          .text = cell, .first_row = row, .is_missing = oar_cell_is_missing_word(cell), .usual = s};
      has_words |= !oar_cell_is_number(cell) && !oar_cell_is_missing_number(cell);
    }
    s->count++;
  }
  bool has_numbers = false;
  OAR_EACH (s, categories->spellings) has_numbers |= oar_cell_is_number((*s)->text);
  if (has_words || !has_numbers) {
    weigh_gaps(categories, table->rows);
  } else if (are_classes) {
    OAR_EACH (s, categories->spellings) (*s)->is_missing = oar_cell_is_missing_number((*s)->text);
  }
  return NULL;
}

void oar_keep_doubtful_words(oar_categories *categories, oar_doubt least) {
  OAR_EACH (s, categories->spellings) (*s)->is_missing &= (*s)->doubt < least;
}

const oar_spelling *oar_find_doubtful_word(const oar_categories *categories, oar_doubt least) {
  OAR_EACH (s, categories->spellings) {
    if ((*s)->is_missing && (*s)->doubt >= least) return *s;
  }
  return NULL;
}

// ---- Grouping -----------------------------------------------------------------------------------

// Gives what the spellings of one word share, or NULL if memory ran out.
typedef const char *key_function(oar_arena *arena, const char *text);

// "3" for "+3" and for "3.0", as programs write a whole number. "3.000" may be three thousand.
static const char *plain_number(oar_arena *arena, const char *number) {
  number += *number == '+';
  size_t length = strcspn(number, ".,");
  const char *fraction = number + length + (number[length] != '\0');
  size_t zeros = strspn(fraction, "0");
  return fraction[zeros] || zeros == 3 ? number
                                       : oar_arena_printf(arena, "%.*s", (int)length, number);
}

static const char *class_key(oar_arena *arena, const char *text) {
  return oar_cell_is_number(text) ? plain_number(arena, text) : oar_cell_composed(arena, text);
}

static const char *stray_key(oar_arena *arena, const char *text) {
  if (oar_cell_is_number(text)) return plain_number(arena, text);
  const char *folded = oar_cell_folded(arena, text);
  return folded && oar_utf8_length(folded, strlen(folded)) <= LONGEST_CODE ? text : folded;
}

static bool is_stray(const oar_spelling *s, const oar_spelling *usual) {
  return s->count == 1 ? usual->count > 1 : STRAY_RATIO * s->count <= usual->count;
}

// The spellings that share a key.
typedef struct {
  oar_spelling *usual;        // The most common.
  const oar_spelling *rival;  // The next, if there is one.
} group;

// Gives each spelling's group, or NULL for one that is a gap or has joined another.
static group **find_groups(oar_arena *arena, const oar_categories *categories, key_function *key) {
  group **groups = OAR_NEW(arena, group *, categories->spellings.count);
  oar_hash_table by_key = {0};
  for (size_t i = 0; groups && i < categories->spellings.count; i++) {
    oar_spelling *s = categories->spellings.items[i];
    if (s->is_missing || s->usual != s) continue;
    const char *shared = key(arena, s->text);
    if (!shared) return NULL;
    group *g = oar_hash_table_get(&by_key, shared);
    if (!g) g = OAR_NEW(arena, group, 1);
    if (!g || !oar_hash_table_put(arena, &by_key, shared, g)) return NULL;
    if (!g->usual || s->count > g->usual->count) {
      *g = (group){.usual = s, .rival = g->usual};
    } else if (!g->rival || s->count > g->rival->count) {
      g->rival = s;
    }
    groups[i] = g;
  }
  return groups;
}

static oar_error *join_equivalents(oar_arena *arena, oar_categories *categories,
                                   key_function *key) {
  group **groups = find_groups(arena, categories, key);
  if (!groups) return oar_out_of_memory();
  for (size_t i = 0; i < categories->spellings.count; i++) {
    oar_spelling *s = categories->spellings.items[i];
    if (!groups[i] || groups[i]->usual == s) continue;
    s->usual = groups[i]->usual;
    groups[i]->usual->count += s->count;
  }
  return NULL;
}

// Where two spellings are both in use, the difference means something, so no third joins either.
static oar_error *join_strays(oar_arena *arena, oar_categories *categories) {
  group **groups = find_groups(arena, categories, stray_key);
  if (!groups) return oar_out_of_memory();
  for (size_t i = 0; i < categories->spellings.count; i++) {
    oar_spelling *s = categories->spellings.items[i];
    const group *g = groups[i];
    if (!g || g->usual == s) continue;
    if (is_stray(g->rival, g->usual)) {
      s->usual = g->usual;
      categories->stray = s;
    } else {
      categories->rivals[0] = g->usual;
      categories->rivals[1] = g->rival;
    }
  }
  return NULL;
}

oar_error *oar_group_spellings(oar_table *table, bool are_classes, oar_categories *categories) {
  OAR_TRY(join_equivalents(&table->arena, categories, are_classes ? class_key : oar_cell_composed));
  OAR_TRY(join_strays(&table->arena, categories));
  oar_name_list *names = &categories->names;
  OAR_EACH (item, categories->spellings) {
    oar_spelling *s = *item;
    s->usual = s->usual->usual;
    if (s->is_missing) {
      categories->gaps += s->count;
    } else if (s->usual == s && !OAR_PUSH(&table->arena, *names, s->text)) {
      return oar_out_of_memory();
    }
  }
  if (names->count) qsort(names->items, names->count, sizeof *names->items, oar_cell_compare);
  return NULL;
}

oar_error *oar_check_classes_differ(const oar_table *table, size_t column,
                                    const oar_categories *categories, const char *remedy) {
  const oar_spelling *usual = categories->rivals[0], *rival = categories->rivals[1];
  if (!rival) return NULL;
  return oar_table_cell_error(table, rival->first_row, column,
                              "\"%s\" (%" PRId64 " row%s) and \"%s\" (%" PRId64
                              ") may be one class or two; spell them alike or, to keep both, %s",
                              rival->text, rival->count, rival->count == 1 ? "" : "s", usual->text,
                              usual->count, remedy);
}
