// Decides from each column's profile whether it is a target, a numeric or categorical feature, or
// of no use. The user is told of each guess. A doubt that would change the classes is an error.
#include "data/table/generated_model.h"

#include <inttypes.h>
#include <stdarg.h>

#include "base/hash_table.h"
#include "data/table/column_profile.h"
#include "data/table/columns.h"
#include "data/table/numbers.h"

enum { MAX_NUMBERED_CLASSES = 20 };  // A target with more distinct integers is a quantity.

typedef struct {
  oar_table *table;
  const oar_draft_options *options;
  oar_generated_model *model;
  oar_text *notes;
} model_generator;

// Adds a line to the notes. They go to a terminal, so control characters from the table are
// escaped.
static OAR_PRINTF(2) void note(model_generator *self, const char *format, ...) {
  size_t start = self->notes->size;
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(self->notes, format, arguments);
  va_end(arguments);
  oar_text_make_printable(self->notes, start);
  oar_text_append(self->notes, "\n", 1);
}

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static void note_variant(model_generator *self, const oar_column_profile *profile) {
  const oar_category_spelling *variant = profile->categories.variant;
  if (!variant) return;
  note(self, "\"%s\": a spelling such as \"%s\" counts as \"%s\"", profile->name, variant->text,
       variant->canonical->text);
}

// With `as_words`, the cells are taken as words even if they look like numbers.
static oar_error *start_profile(model_generator *self, size_t column, bool as_words,
                                oar_column_profile *profile) {
  *profile = (oar_column_profile){.name = self->table->columns[column].name, .is_words = true};
  // The model will refer to the column by name, so check that no other column has that name.
  size_t found;
  OAR_TRY(oar_table_find(self->table, profile->name, &found));
  if (as_words) return NULL;
  return oar_profile_column(self->table, column, self->options->decimal_mark, profile);
}

// ---- Targets ------------------------------------------------------------------------------------

typedef struct {
  size_t column;
  bool is_alone;        // Whether it is the only target.
  bool is_categorical;  // Whether the user has listed it as categorical.
  oar_draft_task task;
  oar_column_profile profile;
  bool classifies;
} target_column;

static int64_t filled_rows(const model_generator *self, const oar_column_profile *profile) {
  return self->table->rows - profile->missing_count;
}

// Words are always classes. Numbers are too if the user says so, or if the only target has a few
// whole numbers that repeat.
static bool holds_classes(const model_generator *self, const target_column *target) {
  const oar_column_profile *profile = &target->profile;
  if (profile->is_words || target->task == OAR_TASK_CLASSIFY) return true;
  if (target->task != OAR_TASK_ANY || !target->is_alone) return false;
  return profile->distinct && profile->distinct <= MAX_NUMBERED_CLASSES &&
         2 * profile->distinct <= filled_rows(self, profile);
}

// The user settles whether a marker such as "NA" is a class: --missing says that it is not, and
// --categorical that it is.
static oar_error *find_classes(model_generator *self, target_column *target) {
  oar_categories *classes = &target->profile.categories;
  OAR_TRY(oar_count_spellings(self->table, target->column, true, classes));
  for (size_t i = 0; i < self->options->missing_word_count; i++) {
    oar_category_spelling *stated =
        oar_hash_table_get(&classes->by_text, self->options->missing_words[i]);
    if (stated) stated->hints = 0;
  }
  if (target->is_categorical) oar_keep_hinted_markers(classes, OAR_HINT_ANY);
  return oar_profile_words(self->table, true, &target->profile);
}

static oar_error *check_classes_are_clear(model_generator *self, const target_column *target) {
  const oar_categories *classes = &target->profile.categories;
  const oar_category_spelling *marker = oar_find_hinted_marker(classes, OAR_HINT_ANY);
  if (!marker) {
    return oar_check_classes_differ(self->table, target->column, classes,
                                    "list the column as --categorical");
  }
  return oar_table_cell_error(
      self->table, marker->first_row, target->column,
      "\"%s\" is in %" PRId64
      " row%s, and may be a class or mark a missing value; to keep it, list the "
      "column as --categorical, or to leave those rows out, give --missing '%s'",
      marker->text, marker->count, plural(marker->count), marker->text);
}

// Returns why the column cannot be a target, or NULL.
static const char *target_problem(const model_generator *self, const target_column *target) {
  int64_t classes = target->profile.distinct;
  int64_t filled = filled_rows(self, &target->profile);
  if (!filled || (target->classifies && classes < 2)) {
    return "needs two different values to be a target";
  }
  if (!target->classifies) return NULL;
  if (target->task == OAR_TASK_ANY && classes > OAR_PROFILE_FEW_VALUES && 2 * classes > filled) {
    return "holds words that hardly repeat; if they are classes, say so (--task classify)";
  }
  if (target->profile.is_words && target->task == OAR_TASK_REGRESS) {
    return "holds words, which cannot be regressed on";
  }
  return target->is_alone ? NULL : "holds classes, so it must be the only target";
}

static oar_error *profile_target(model_generator *self, target_column *target) {
  oar_column_profile *profile = &target->profile;
  target->task = self->options->task;
  if (target->is_categorical && target->task == OAR_TASK_ANY) target->task = OAR_TASK_CLASSIFY;
  bool as_words = target->is_categorical && target->task == OAR_TASK_CLASSIFY;
  OAR_TRY(start_profile(self, target->column, as_words, profile));
  // Numbers that look like names, such as "01" beside "1", can still be regressed on.
  if (target->task == OAR_TASK_REGRESS) {
    profile->is_words = oar_table_holds_words(self->table, target->column);
  }
  target->classifies = holds_classes(self, target);
  return target->classifies ? find_classes(self, target) : NULL;
}

static oar_error *check_target(model_generator *self, const target_column *target) {
  if (target->task != OAR_TASK_CLASSIFY) {
    OAR_TRY(oar_profile_check_no_unit(self->table, target->column, &target->profile));
  }
  if (!target->is_categorical) OAR_TRY(check_classes_are_clear(self, target));
  const char *problem = target_problem(self, target);
  if (!problem) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "%s: column \"%s\" %s", self->table->path, target->profile.name,
                    problem);
}

static oar_error *add_target(model_generator *self, target_column *target) {
  OAR_TRY(profile_target(self, target));
  OAR_TRY(check_target(self, target));
  const oar_column_profile *profile = &target->profile;
  if (target->classifies) {
    self->model->classes = profile->categories.names;
    note_variant(self, profile);
    bool is_a_guess = !profile->is_words && target->task == OAR_TASK_ANY;
    note(self, "target \"%s\": %" PRId64 " classes%s", profile->name, profile->distinct,
         is_a_guess ? " (if it is a quantity: --task regress)" : "");
  } else {
    note(self, "target \"%s\": a quantity", profile->name);
  }
  if (profile->missing_count) {
    note(self, "\"%s\": missing in %" PRId64 " row%s, left out (missing: DROP_ROW)", profile->name,
         profile->missing_count, plural(profile->missing_count));
    self->model->has_missing_targets = true;
  }
  if (!OAR_PUSH(&self->table->arena, self->model->targets, profile->name)) {
    return oar_out_of_memory();
  }
  return NULL;
}

// ---- Features -----------------------------------------------------------------------------------

// Finds the categories just as training will, so that the model's input is wide enough for them.
static oar_error *profile_feature(model_generator *self, size_t column, bool is_categorical,
                                  oar_column_profile *profile) {
  OAR_TRY(start_profile(self, column, is_categorical, profile));
  if (!profile->is_words) return NULL;
  OAR_TRY(oar_count_spellings(self->table, column, false, &profile->categories));
  oar_keep_hinted_markers(&profile->categories, OAR_HINT_STRONG);
  OAR_TRY(oar_profile_words(self->table, false, profile));
  note_variant(self, profile);
  return is_categorical ? NULL : oar_profile_check_no_unit(self->table, column, profile);
}

// Takes over `error`, which may be NULL. If it is about the data, adds the flags that avoid it.
static oar_error *suggest_flags(oar_error *error) {
  if (!error || oar_error_get_code(error) != OAR_ERROR_DATA) return error;
  oar_error *longer = oar_errorf(OAR_ERROR_DATA, "%s (or see --ignore and --categorical)",
                                 oar_error_message(error));
  oar_error_free(error);
  return longer;
}

static oar_error *add_feature(model_generator *self, size_t column, bool is_categorical) {
  oar_generated_model *model = self->model;
  oar_column_profile profile;
  OAR_TRY(suggest_flags(profile_feature(self, column, is_categorical, &profile)));
  const char *reason = is_categorical ? NULL : oar_profile_reason_to_drop(self->table, &profile);
  if (reason) {
    note(self, "\"%s\" is left out: %s", profile.name, reason);
    return NULL;
  }
  if (profile.is_words)
    note(self, "\"%s\": %" PRId64 " categories", profile.name, profile.distinct);
  if (profile.missing_count) {
    note(self, "\"%s\": missing in %" PRId64 " row%s", profile.name, profile.missing_count,
         plural(profile.missing_count));
    model->has_missing_features = true;
  }
  model->feature_width += profile.is_words ? profile.distinct : 1;
  oar_name_list *list = profile.is_words ? &model->categorical : &model->numeric;
  return OAR_PUSH(&self->table->arena, *list, profile.name) ? NULL : oar_out_of_memory();
}

// ---- The whole table ----------------------------------------------------------------------------

static bool contains(oar_column_list list, size_t wanted) {
  OAR_EACH (column, list) {
    if (*column == wanted) return true;
  }
  return false;
}

static oar_error *add_columns(model_generator *self, const char *selector) {
  oar_table *table = self->table;
  const oar_draft_options *options = self->options;
  oar_column_list targets = {0}, ignored = {0}, categorical = {0};
  OAR_TRY(oar_table_select_each(table, options->targets, options->target_count, &targets));
  OAR_TRY(oar_table_select_each(table, options->ignored, options->ignored_count, &ignored));
  OAR_TRY(
      oar_table_select_each(table, options->categorical, options->categorical_count, &categorical));
  OAR_EACH (column, ignored) table->columns[*column].is_taken = true;

  OAR_EACH (column, targets) {
    table->columns[*column].is_taken = true;
    target_column target = {
        .column = *column,
        .is_alone = targets.count == 1,
        .is_categorical = contains(categorical, *column),
    };
    OAR_TRY(add_target(self, &target));
  }

  oar_column_list features = {0};
  OAR_TRY(selector ? oar_table_select(table, selector, &features)
                   : oar_table_select_remaining(table, &features));
  OAR_EACH (column, features) {
    if (table->columns[*column].is_taken) continue;
    OAR_TRY(add_feature(self, *column, contains(categorical, *column)));
  }
  return NULL;
}

oar_error *oar_generated_model_infer(oar_table *table, const char *selector,
                                     const oar_draft_options *options, oar_generated_model *model,
                                     oar_text *notes) {
  *model = (oar_generated_model){.decimal_mark = options->decimal_mark, .rows = table->rows};
  model_generator self = {.table = table, .options = options, .model = model, .notes = notes};
  OAR_TRY(add_columns(&self, selector));
  if (!model->targets.count || !model->feature_width) {
    return oar_errorf(OAR_ERROR_DATA, "%s: no column is left %s", table->path,
                      model->targets.count ? "to learn from" : "to be the target");
  }
  if (model->has_missing_features) {
    note(&self,
         "a missing feature takes the training rows' mean, or no category (missing: FILL_MEAN)");
  }
  note(&self, "%" PRId64 " rows, with %zu numeric and %zu categorical features", table->rows,
       model->numeric.count, model->categorical.count);
  return NULL;
}
