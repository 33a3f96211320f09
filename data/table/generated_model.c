// Decides what each column of a table is for, and tells the user of each guess.
#include "data/table/generated_model.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/options.h"
#include "base/text.h"
#include "base/used_files.h"
#include "data/reader.h"
#include "data/table/cell.h"
#include "data/table/column_profile.h"
#include "framework/ir/data_file.h"

enum { MOST_NUMBERED_CLASSES = 20 };

typedef struct {
  oar_draft_options options;
  oar_data_reader source;
  oar_table *table;
  oar_generated_model draft;
  oar_text notes;
} drafter;

// A line for a terminal, on which a name from the table must not act.
static OAR_PRINTF(2) void note(drafter *d, const char *format, ...) {
  size_t start = d->notes.size;
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(&d->notes, format, arguments);
  va_end(arguments);
  oar_text_make_printable(&d->notes, start);
  oar_text_append(&d->notes, "\n", 1);
}

// ---- The target and the features ----------------------------------------------------------------

static bool contains(oar_column_list list, size_t wanted) {
  OAR_EACH (column, list) {
    if (*column == wanted) return true;
  }
  return false;
}

static oar_error *profile_column(drafter *d, size_t column, bool as_words, oar_column_profile *p) {
  oar_table *table = d->table;
  *p = (oar_column_profile){.name = table->columns[column].name, .is_words = true};
  size_t found;
  OAR_TRY(oar_table_find(table, p->name, &found));  // The model will go by the name.
  return as_words ? NULL : oar_profile_column(table, column, d->options.decimal_mark, p);
}

static void note_stray(drafter *d, const oar_column_profile *p) {
  const oar_spelling *stray = p->words.stray;
  if (!stray) return;
  note(d, "\"%s\": a spelling such as \"%s\" counts as \"%s\"", p->name, stray->text,
       stray->usual->text);
}

// `is_categorical` says that each word is a class, but for those that are stated to be missing.
static oar_error *find_classes(drafter *d, size_t column, bool is_categorical,
                               oar_column_profile *p) {
  OAR_TRY(oar_count_spellings(d->table, column, true, &p->words));
  for (size_t i = 0; i < d->options.missing_word_count; i++) {
    oar_spelling *stated = oar_hash_table_get(&p->words.by_text, d->options.missing_words[i]);
    if (stated) stated->doubt = OAR_DOUBT_NONE;
  }
  if (is_categorical) oar_keep_doubtful_words(&p->words, OAR_DOUBT_COMMON);
  return oar_profile_words(d->table, true, p);
}

static oar_error *check_classes_are_clear(drafter *d, size_t column, const oar_column_profile *p) {
  const oar_spelling *doubtful = oar_find_doubtful_word(&p->words, OAR_DOUBT_COMMON);
  if (!doubtful) {
    return oar_check_classes_differ(d->table, column, &p->words,
                                    "list the column as --categorical");
  }
  return oar_table_cell_error(
      d->table, doubtful->first_row, column,
      "\"%s\" is in %" PRId64
      " row%s, and may be a class or mark a missing value; to keep it, list the "
      "column as --categorical, or to leave those rows out, give --missing '%s'",
      doubtful->text, doubtful->count, doubtful->count == 1 ? "" : "s", doubtful->text);
}

static oar_error *add_target(drafter *d, size_t column, bool is_alone, bool is_categorical) {
  oar_table *table = d->table;
  oar_draft_task task = d->options.task;
  if (is_categorical && !task) task = OAR_TASK_CLASSIFY;
  oar_column_profile p;
  OAR_TRY(profile_column(d, column, is_categorical && task == OAR_TASK_CLASSIFY, &p));
  if (task == OAR_TASK_REGRESS) p.is_words = oar_table_holds_words(table, column);
  bool has_few =
      p.distinct && p.distinct <= MOST_NUMBERED_CLASSES && 2 * p.distinct <= table->rows - p.gaps;
  bool classifies = p.is_words || task == OAR_TASK_CLASSIFY || (!task && is_alone && has_few);
  if (classifies) OAR_TRY(find_classes(d, column, is_categorical, &p));
  if (task != OAR_TASK_CLASSIFY) OAR_TRY(oar_profile_check_no_unit(table, column, &p));
  if (!is_categorical) OAR_TRY(check_classes_are_clear(d, column, &p));
  int64_t classes = p.distinct, filled = table->rows - p.gaps;
  const char *fault = NULL;
  if (classifies && !is_alone) fault = "holds classes, so it must be the only target";
  if (p.is_words && task == OAR_TASK_REGRESS) fault = "holds words, which cannot be regressed on";
  if (classifies && !task && classes > OAR_PROFILE_FEW && 2 * classes > filled) {
    fault = "holds words that hardly repeat; if they are classes, say so (--task classify)";
  }
  if (!filled || (classifies && classes < 2)) fault = "needs two different values to be a target";
  if (fault) return oar_errorf(OAR_ERROR_DATA, "%s: column \"%s\" %s", table->path, p.name, fault);

  if (classifies) {
    d->draft.classes = p.words.names;
    note_stray(d, &p);
    note(d, "target \"%s\": %" PRId64 " classes%s", p.name, classes,
         p.is_words || task ? "" : " (if it is a quantity: --task regress)");
  } else {
    note(d, "target \"%s\": a quantity", p.name);
  }
  if (p.gaps)
    note(d, "\"%s\": missing in %" PRId64 " row%s, left out (missing: DROP_ROW)", p.name, p.gaps,
         p.gaps == 1 ? "" : "s");
  d->draft.targets_have_gaps |= p.gaps > 0;
  return OAR_PUSH(&table->arena, d->draft.targets, p.name) ? NULL : oar_out_of_memory();
}

// It finds the categories that training will, so that the input is wide enough.
static oar_error *profile_feature(drafter *d, size_t column, bool is_categorical,
                                  oar_column_profile *p) {
  OAR_TRY(profile_column(d, column, is_categorical, p));
  if (!p->is_words) return NULL;
  OAR_TRY(oar_count_spellings(d->table, column, false, &p->words));
  oar_keep_doubtful_words(&p->words, OAR_DOUBT_DISTINCT);
  OAR_TRY(oar_profile_words(d->table, false, p));
  note_stray(d, p);
  return is_categorical ? NULL : oar_profile_check_no_unit(d->table, column, p);
}

static oar_error *add_feature(drafter *d, size_t column, bool is_categorical) {
  oar_generated_model *draft = &d->draft;
  oar_column_profile p;
  oar_error *error = profile_feature(d, column, is_categorical, &p);
  if (error && oar_error_get_code(error) == OAR_ERROR_DATA) {
    oar_error *fuller = oar_errorf(OAR_ERROR_DATA, "%s (or see --ignore and --categorical)",
                                   oar_error_message(error));
    oar_error_free(error);
    return fuller;
  }
  OAR_TRY(error);
  const char *reason = is_categorical ? NULL : oar_profile_uselessness(d->table, &p);
  if (reason) {
    note(d, "\"%s\" is left out: %s", p.name, reason);
    return NULL;
  }
  if (p.is_words) note(d, "\"%s\": %" PRId64 " categories", p.name, p.distinct);
  if (p.gaps)
    note(d, "\"%s\": missing in %" PRId64 " row%s", p.name, p.gaps, p.gaps == 1 ? "" : "s");
  draft->features_have_gaps |= p.gaps > 0;
  draft->width += p.is_words ? p.distinct : 1;
  oar_name_list *list = p.is_words ? &draft->categorical : &draft->numeric;
  return OAR_PUSH(&d->table->arena, *list, p.name) ? NULL : oar_out_of_memory();
}

static oar_error *survey(drafter *d, const char *part) {
  oar_table *table = d->table;
  const oar_draft_options *options = &d->options;
  oar_column_list targets = {0}, ignored = {0}, categorical = {0}, features = {0};
  OAR_TRY(oar_table_select_each(table, options->targets, options->target_count, &targets));
  OAR_TRY(oar_table_select_each(table, options->ignored, options->ignored_count, &ignored));
  OAR_TRY(
      oar_table_select_each(table, options->categorical, options->categorical_count, &categorical));
  OAR_EACH (column, ignored) table->columns[*column].is_taken = true;
  OAR_EACH (column, targets) {
    table->columns[*column].is_taken = true;
    OAR_TRY(add_target(d, *column, targets.count == 1, contains(categorical, *column)));
  }
  OAR_TRY(part ? oar_table_select(table, part, &features)
               : oar_table_select_remaining(table, &features));
  OAR_EACH (column, features) {
    if (table->columns[*column].is_taken) continue;
    OAR_TRY(add_feature(d, *column, contains(categorical, *column)));
  }
  if (!targets.count || !d->draft.width) {
    return oar_errorf(OAR_ERROR_DATA, "%s: no column is left %s", table->path,
                      targets.count ? "to learn from" : "to be the target");
  }
  d->draft.rows = table->rows;
  d->draft.decimal_mark = options->decimal_mark;
  if (d->draft.features_have_gaps) {
    note(d, "a missing feature takes the training rows' mean, or no category (missing: FILL_MEAN)");
  }
  note(d, "%" PRId64 " rows, with %zu numeric and %zu categorical features", table->rows,
       d->draft.numeric.count, d->draft.categorical.count);
  return NULL;
}

// ---- The file -----------------------------------------------------------------------------------

// The way to the table from the model's folder, so that the two can move together.
static const char *relative_path(oar_arena *arena, const char *data, const char *model) {
  char *copy = oar_arena_string(arena, model);
  char *from = copy ? realpath(dirname(copy), NULL) : NULL, *to = realpath(data, NULL);
  const char *path = oar_arena_string(arena, to ? to : data);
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

static oar_error *check_reading_options(const oar_draft_options *options) {
  for (size_t i = 0; i < options->missing_word_count; i++) {
    const char *word = options->missing_words ? options->missing_words[i] : NULL;
    if (word && oar_cell_is_missing_word(word)) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "\"%s\" cannot mark a missing value, as NA, N/A, NaN, null and ? can; empty "
                      "its cells",
                      word ? word : "");
  }
  return oar_check_data_file(
      &(oar_data_file){.input = options->table, .decimal_mark = options->decimal_mark});
}

static oar_error *write_model(drafter *d, const oar_draft_options *given) {
  oar_draft_options *options = &d->options;
  OAR_TRY(oar_read_options(options, given, "oar_draft_options"));
  if (!options->table || !options->target_count || !options->out_file) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "a table, a target and out_file are needed");
  }
  OAR_TRY(check_reading_options(options));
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
  OAR_TRY(oar_parse_data_path(&d->source.arena, options->table, &path, &part));
  oar_used_files used = {0};
  oar_used_files_add(&d->source.arena, &used, path, OAR_FILE_DATA);
  OAR_TRY(oar_check_output(&used, options->out_file, 0));
  OAR_TRY(oar_data_reader_open(path, &d->source));
  OAR_TRY(oar_data_reader_table(&d->source, &d->table));
  OAR_TRY(survey(d, part));
  d->draft.file = relative_path(&d->source.arena, path, options->out_file);
  if (!d->draft.file) return oar_out_of_memory();

  oar_text model = {0};
  oar_generated_model_print(&d->draft, &model);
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
  oar_data_reader_free(&d.source);
  return error;
}
