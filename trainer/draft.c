// Decides what each column of a table is for, and tells the user of each guess.
#include "trainer/draft.h"

#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/output.h"
#include "trainer/cell.h"
#include "trainer/source.h"

enum { FEW = 5, MOST_CATEGORIES = 200, MOST_NUMBERED_CLASSES = 20 };

typedef struct {
  oar_draft_options options;
  oar_source source;
  oar_sheet *sheet;
  oar_draft draft;
  oar_text notes;
} drafter;

typedef struct {
  const char *name;
  bool is_words;
  int64_t gaps;
  oar_name_list distinct;  // Of words, or of numbers if they are all whole.
  bool counts_rows;
} profile;

// A line for a terminal, on which a name from the table must not act.
static OAR_PRINTF(2) void note(drafter *d, const char *format, ...) {
  size_t start = d->notes.size;
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(&d->notes, format, arguments);
  va_end(arguments);
  for (size_t i = start; i < d->notes.size; i++) {
    if ((unsigned char)d->notes.data[i] < ' ') d->notes.data[i] = '?';
  }
  oar_text_append(&d->notes, "\n", 1);
}

// ---- Looking at a column ------------------------------------------------------------------------

static oar_error *profile_numbers(oar_sheet *sheet, size_t column, profile *p) {
  double *numbers = OAR_NEW(&sheet->arena, double, (size_t)sheet->rows);
  if (!numbers) return oar_out_of_memory();
  OAR_TRY(oar_sheet_numbers(sheet, column, NULL, numbers));
  bool is_whole = true;
  p->counts_rows = sheet->rows > 2 && (numbers[0] == 0 || numbers[0] == 1);
  for (int64_t row = 0; row < sheet->rows; row++) {
    p->gaps += isnan(numbers[row]) != 0;
    is_whole &= isnan(numbers[row]) || numbers[row] == floor(numbers[row]);
    p->counts_rows &= numbers[row] == numbers[0] + (double)row;
  }
  oar_table seen = {0};
  for (int64_t row = 0; row < sheet->rows && is_whole; row++) {
    if (isnan(numbers[row]) || oar_table_find(&seen, &numbers[row], sizeof *numbers)) continue;
    const char *name = oar_arena_string(&sheet->arena, oar_number(numbers[row]).text);
    oar_table_insert(&sheet->arena, &seen, &numbers[row], sizeof *numbers, name);
    if (!OAR_PUSH(&sheet->arena, p->distinct, name) || sheet->arena.failed) {
      return oar_out_of_memory();
    }
  }
  if (p->distinct.count) {
    qsort(p->distinct.items, p->distinct.count, sizeof *p->distinct.items, oar_cell_order);
  }
  return NULL;
}

// Whether all the words are numbers with one unit, such as "4 kg" or "$1.50".
static bool are_amounts(const oar_name_list *words) {
  oar_phrase unit = {""};
  OAR_EACH (word, *words) {
    const char *start = *word + strcspn(*word, "-0123456789");
    int prefix = (int)(start - *word), digits = (int)strspn(start, "-0123456789.,");
    oar_phrase own = oar_phrasef("%.*s0%s", prefix, *word, start + digits);
    bool is_label = (**word | 0x20) >= 'a' && (**word | 0x20) <= 'z';  // As "store12" is.
    if (is_label || !oar_cell_is_number(oar_phrasef("%.*s", digits, start).text)) return false;
    if (word > words->items && strcmp(own.text, unit.text) != 0) return false;
    unit = own;
  }
  return words->count > FEW;
}

static bool are_dates(const oar_name_list *words) {
  OAR_EACH (word, *words) {
    int end = 0;
    sscanf(*word, "%*4[0-9]%*1[-/.]%*2[0-9]%*1[-/.]%*4[0-9]%n", &end);
    if (!end) return false;
  }
  return words->count > FEW;
}

static oar_error *profile_column(drafter *d, size_t column, bool as_words, profile *p) {
  oar_sheet *sheet = d->sheet;
  *p = (profile){sheet->columns[column].name, as_words || oar_sheet_holds_words(sheet, column)};
  size_t found;
  OAR_TRY(oar_sheet_find(sheet, p->name, &found));  // The model will go by the name.
  if (!p->is_words) return profile_numbers(sheet, column, p);
  oar_categories words;
  OAR_TRY(oar_find_categories(sheet, column, &(oar_selection){sheet->rows, .step = 1}, &words));
  p->distinct = words.names;
  p->gaps = words.gaps;
  if (words.variant) {
    note(d, "\"%s\": a spelling such as \"%s\" counts as \"%s\"", p->name, words.variant,
         words.usual);
  }
  if (as_words || !are_amounts(&words.names)) return NULL;
  int64_t row = 0;
  while (oar_cell_is_missing_word(oar_sheet_cell(sheet, row, column))) row++;
  return oar_sheet_fault(sheet, row, column, "\"%s\" has a unit; save the column as plain numbers",
                         oar_sheet_cell(sheet, row, column));
}

// "id", "order_id" or "OrderId", but not "lipid".
static bool is_called_id(const char *name) {
  size_t length = strlen(name);
  if (length < 2 || strcasecmp(name + length - 2, "id") != 0) return false;
  if (length == 2 || strchr("_ -.", name[length - 3])) return true;
  return name[length - 2] == 'I' && name[length - 3] >= 'a';
}

// Why a network would learn nothing from it, or NULL.
static const char *uselessness(const oar_sheet *sheet, const profile *p) {
  int64_t distinct = (int64_t)p->distinct.count, filled = sheet->rows - p->gaps;
  if (!filled) return "it is empty";
  if (distinct == 1 && !p->gaps) return "it is the same in every row";
  if (p->is_words && are_dates(&p->distinct)) return "it holds dates, which do not come again";
  if (p->is_words) {
    bool is_free = distinct > MOST_CATEGORIES || (distinct > FEW && 2 * distinct > filled);
    return is_free ? "its words are too many to be categories" : NULL;
  }
  bool is_key =
      (p->counts_rows && sheet->width > 2) || (distinct == filled && is_called_id(p->name));
  return is_key ? "it only numbers the rows" : NULL;
}

// ---- The target and the features ----------------------------------------------------------------

static bool contains(oar_column_list list, size_t wanted) {
  OAR_EACH (column, list) {
    if (*column == wanted) return true;
  }
  return false;
}

static oar_error *add_target(drafter *d, size_t column, bool is_alone) {
  oar_sheet *sheet = d->sheet;
  oar_draft_task task = d->options.task;
  profile p;
  OAR_TRY(profile_column(d, column,
                         task == OAR_TASK_CLASSIFY && oar_sheet_holds_words(sheet, column), &p));
  if (task == OAR_TASK_CLASSIFY && !p.distinct.count) {
    OAR_TRY(profile_column(d, column, true, &p));
  }
  int64_t classes = (int64_t)p.distinct.count, filled = sheet->rows - p.gaps;
  bool has_few = classes && classes <= MOST_NUMBERED_CLASSES && 2 * classes <= filled;
  bool classifies = p.is_words || task == OAR_TASK_CLASSIFY || (!task && is_alone && has_few);
  const char *fault = NULL;
  if (classifies && !is_alone) fault = "holds classes, so it must be the only target";
  if (p.is_words && task == OAR_TASK_REGRESS) fault = "holds words, which cannot be regressed on";
  if (classifies && !task && classes > FEW && 2 * classes > filled) {
    fault = "holds words that hardly repeat; if they are classes, say so (--task classify)";
  }
  if (!filled || (classifies && classes < 2)) fault = "needs two different values to be a target";
  if (fault) return oar_errorf(OAR_ERROR_DATA, "%s: column \"%s\" %s", sheet->path, p.name, fault);

  if (classifies) {
    d->draft.classes = p.distinct;
    note(d, "target \"%s\": %" PRId64 " classes%s", p.name, classes,
         p.is_words || task ? "" : " (if it is a quantity: --task regress)");
  } else {
    note(d, "target \"%s\": a quantity", p.name);
  }
  if (p.gaps)
    note(d, "\"%s\": missing in %" PRId64 " row%s, left out (missing: DROP_ROW)", p.name, p.gaps,
         p.gaps == 1 ? "" : "s");
  d->draft.targets_have_gaps |= p.gaps > 0;
  return OAR_PUSH(&sheet->arena, d->draft.targets, p.name) ? NULL : oar_out_of_memory();
}

static oar_error *add_feature(drafter *d, size_t column, bool is_categorical) {
  oar_draft *draft = &d->draft;
  profile p;
  oar_error *error = profile_column(d, column, is_categorical, &p);
  if (error && oar_error_get_code(error) == OAR_ERROR_DATA) {
    oar_error *fuller = oar_errorf(OAR_ERROR_DATA, "%s (or see --ignore and --categorical)",
                                   oar_error_message(error));
    oar_error_free(error);
    return fuller;
  }
  OAR_TRY(error);
  const char *reason = is_categorical ? NULL : uselessness(d->sheet, &p);
  if (reason) {
    note(d, "\"%s\" is left out: %s", p.name, reason);
    return NULL;
  }
  if (p.is_words) note(d, "\"%s\": %zu categories", p.name, p.distinct.count);
  if (p.gaps)
    note(d, "\"%s\": missing in %" PRId64 " row%s", p.name, p.gaps, p.gaps == 1 ? "" : "s");
  draft->features_have_gaps |= p.gaps > 0;
  draft->width += p.is_words ? (int64_t)p.distinct.count : 1;
  oar_name_list *list = p.is_words ? &draft->categorical : &draft->numeric;
  return OAR_PUSH(&d->sheet->arena, *list, p.name) ? NULL : oar_out_of_memory();
}

static oar_error *survey(drafter *d, const char *part) {
  oar_sheet *sheet = d->sheet;
  const oar_draft_options *options = &d->options;
  oar_column_list targets = {0}, ignored = {0}, categorical = {0}, features = {0};
  OAR_TRY(oar_sheet_choose_all(sheet, options->targets, options->target_count, &targets));
  OAR_TRY(oar_sheet_choose_all(sheet, options->ignored, options->ignored_count, &ignored));
  OAR_TRY(
      oar_sheet_choose_all(sheet, options->categorical, options->categorical_count, &categorical));
  OAR_EACH (column, ignored) sheet->columns[*column].is_taken = true;
  OAR_EACH (column, targets) {
    sheet->columns[*column].is_taken = true;
    OAR_TRY(add_target(d, *column, targets.count == 1));
  }
  OAR_TRY(part ? oar_sheet_choose(sheet, part, &features)
               : oar_sheet_choose_rest(sheet, &features));
  OAR_EACH (column, features) {
    if (sheet->columns[*column].is_taken) continue;
    OAR_TRY(add_feature(d, *column, contains(categorical, *column)));
  }
  if (!targets.count || !d->draft.width) {
    return oar_errorf(OAR_ERROR_DATA, "%s: no column is left %s", sheet->path,
                      targets.count ? "to learn from" : "to be the target");
  }
  d->draft.rows = sheet->rows;
  if (d->draft.features_have_gaps) {
    note(d, "a missing feature takes the training rows' mean, or no category (missing: FILL_MEAN)");
  }
  note(d, "%" PRId64 " rows, with %zu numeric and %zu categorical features", sheet->rows,
       d->draft.numeric.count, d->draft.categorical.count);
  return NULL;
}

// ---- The file -----------------------------------------------------------------------------------

// The way to the table from the model's folder, so that the two can move together.
static const char *relative_path(oar_arena *arena, const char *table, const char *model) {
  char *copy = oar_arena_string(arena, model);
  char *from = copy ? realpath(dirname(copy), NULL) : NULL, *to = realpath(table, NULL);
  const char *path = oar_arena_string(arena, to ? to : table);
  size_t common = 0;  // The last slash up to which they agree.
  for (size_t i = 0; from && to && to[i]; i++) {
    if (to[i] == '/' && (from[i] == '/' || !from[i])) common = i;
    if (from[i] != to[i]) break;
  }
  if (common && path) {
    path += common + 1;
    for (const char *rest = from + common; path && *rest; rest++) {
      if (*rest == '/') path = oar_arena_printf(arena, "../%s", path);
    }
  }
  free(from);
  free(to);
  return path;
}

static oar_error *write_model(drafter *d, const oar_draft_options *given) {
  oar_draft_options *options = &d->options;
  OAR_TRY(oar_read_options(options, given, "oar_draft_options"));
  if (!options->table || !options->target_count || !options->out_file) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "a table, a target and out_file are needed");
  }
  const char *dot = strrchr(options->out_file, '.');
  if (dot &&
      (strcmp(dot, ".pb") == 0 || strcasecmp(dot, ".csv") == 0 || strcasecmp(dot, ".tsv") == 0)) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "%s: the model is text, so end its name in .pbtxt",
                      options->out_file);
  }
  if (!options->overwrite && access(options->out_file, F_OK) == 0) {
    return oar_errorf(OAR_ERROR_IO, "%s exists; choose another name, or overwrite (--overwrite)",
                      options->out_file);
  }
  const char *path, *part;
  OAR_TRY(oar_split_file_name(&d->source.arena, options->table, &path, &part));
  oar_used_files used = {0};
  oar_used_files_add(&d->source.arena, &used, path, OAR_FILE_DATA);
  OAR_TRY(oar_check_output(&used, options->out_file, 0));
  OAR_TRY(oar_source_open(path, &d->source));
  OAR_TRY(oar_source_sheet(&d->source, &d->sheet));
  OAR_TRY(survey(d, part));
  d->draft.file = relative_path(&d->source.arena, path, options->out_file);
  if (!d->draft.file) return oar_out_of_memory();

  oar_text model = {0};
  oar_draft_print(&d->draft, &model);
  oar_error *error = model.failed ? oar_out_of_memory()
                                  : oar_file_write(options->out_file, model.data, model.size);
  oar_text_free(&model);
  return error;
}

oar_error *oar_draft_model(const oar_draft_options *options, char **notes) {
  drafter d = {OAR_DRAFT_OPTIONS_INIT};
  if (notes) *notes = NULL;
  oar_error *error = write_model(&d, options);
  if (!error && notes) error = oar_text_finish(&d.notes, notes);
  oar_text_free(&d.notes);
  oar_source_free(&d.source);
  return error;
}
