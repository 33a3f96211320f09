// Validates and copies the descriptions of data files.
#include "framework/ir/data_file.h"

#include <string.h>

#include "base/hash_table.h"
#include "base/text.h"
#include "base/utf8.h"

static bool are_valid_names(const char *const *names, size_t count) {
  if (count && !names) return false;
  for (size_t i = 0; i < count; i++) {
    const char *name = names[i];
    if (!name || !*name || oar_string_problem(name, strlen(name))) return false;
  }
  return true;
}

static bool is_known_policy(oar_missing missing) {
  return missing == OAR_MISSING_ERROR || missing == OAR_MISSING_DROP_ROW ||
         missing == OAR_MISSING_FILL_MEAN;
}

// Describes the first problem with the options, or returns NULL if there is none.
static const char *find_problem(const oar_data_file *file) {
  if (file->window < 0 || file->window > INT32_MAX || file->shift < 0 || file->shift > INT32_MAX) {
    return "window and shift must be between 0 and 2^31 - 1";
  }
  if (file->shift && !file->window) return "a shift needs a window";
  if (!are_valid_names(file->columns, file->column_count) ||
      !are_valid_names(file->categorical, file->categorical_count) ||
      !are_valid_names(file->classes, file->class_count)) {
    return "the name of a column or class is empty, or not UTF-8";
  }
  if (!is_known_policy(file->missing)) return "`missing` is not a known policy";
  const char *mark = file->decimal_mark;
  if (mark && strcmp(mark, ".") != 0 && strcmp(mark, ",") != 0) {
    return "decimal_mark must be \".\" or \",\"";
  }
  if (file->window && file->missing == OAR_MISSING_DROP_ROW) {
    return "a window's rows must be consecutive, so `missing` cannot be DROP_ROW";
  }
  return NULL;
}

static oar_error *check_classes_differ(const oar_data_file *file) {
  oar_arena arena = {0};
  oar_hash_table seen = {0};
  oar_error *error = NULL;
  for (size_t i = 0; i < file->class_count && !error; i++) {
    const char *name = file->classes[i];
    if (oar_hash_table_get(&seen, name)) {
      error = oar_errorf(OAR_ERROR_PROGRAM, "class \"%s\" is listed twice", name);
    } else if (!oar_hash_table_put(&arena, &seen, name, name)) {
      error = oar_out_of_memory();
    }
  }
  oar_arena_free(&arena);
  return error;
}

oar_error *oar_check_data_file(const oar_data_file *file) {
  const char *problem = find_problem(file);
  oar_error *error =
      problem ? oar_errorf(OAR_ERROR_PROGRAM, "%s", problem) : check_classes_differ(file);
  return oar_error_prefix(error, "\"%s\"", file->input);
}

oar_error *oar_check_eval_fraction(double fraction) {
  if (fraction >= 0 && fraction < 1) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "eval_fraction is %s, but must be at least 0 and below 1",
                    oar_number(fraction).text);
}

static const char *const *copy_names(oar_arena *arena, const char *const *names, size_t count) {
  const char **copies = OAR_NEW(arena, const char *, count);
  for (size_t i = 0; copies && i < count; i++) copies[i] = oar_arena_string(arena, names[i]);
  return copies;
}

void oar_deep_copy_data_file(oar_arena *arena, oar_data_file *file) {
  file->input = oar_arena_string(arena, file->input);
  file->file = oar_arena_string(arena, file->file);
  file->columns = copy_names(arena, file->columns, file->column_count);
  file->categorical = copy_names(arena, file->categorical, file->categorical_count);
  file->classes = copy_names(arena, file->classes, file->class_count);
  file->decimal_mark = oar_arena_string(arena, file->decimal_mark);
}
