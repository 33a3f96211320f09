#include "framework/ir/data_file.h"

#include "base/hash_table.h"
#include "base/utf8.h"
#include "framework/ir/tensor.h"

static bool are_names(const char *const *names, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!names || !names[i] || !*names[i] || oar_string_problem(names[i], strlen(names[i]))) {
      return false;
    }
  }
  return true;
}

static const char *fault_of(const oar_data_file *file) {
  if (file->window < 0 || file->window > INT32_MAX || file->shift < 0 || file->shift > INT32_MAX) {
    return "window and shift must be between 0 and 2^31 - 1";
  }
  if (file->shift && !file->window) return "a shift needs a window";
  if (!are_names(file->columns, file->column_count) ||
      !are_names(file->categorical, file->categorical_count) ||
      !are_names(file->classes, file->class_count)) {
    return "the name of a column or class is empty, or not UTF-8";
  }
  if ((unsigned)file->missing > OAR_MISSING_FILL_MEAN) return "`missing` is no policy";
  const char *mark = file->decimal_mark;
  if (mark && strcmp(mark, ".") != 0 && strcmp(mark, ",") != 0) {
    return "decimal_mark must be \".\" or \",\"";
  }
  bool splices = file->window && file->missing == OAR_MISSING_DROP_ROW;
  return splices ? "a window's rows must be consecutive, so `missing` cannot be DROP_ROW" : NULL;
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
  const char *fault = fault_of(file);
  oar_error *error =
      fault ? oar_errorf(OAR_ERROR_PROGRAM, "%s", fault) : check_classes_differ(file);
  return oar_error_prefix(error, "\"%s\"", file->input);
}

oar_error *oar_check_eval_fraction(double fraction) {
  if (fraction >= 0 && fraction < 1) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "eval_fraction is %s, but must be at least 0 and below 1",
                    oar_number(fraction).text);
}

static const char *const *keep_names(oar_arena *arena, const char *const *names, size_t count) {
  const char **kept = OAR_NEW(arena, const char *, count);
  for (size_t i = 0; kept && i < count; i++) kept[i] = oar_arena_string(arena, names[i]);
  return kept;
}

void oar_deep_copy_data_file(oar_arena *arena, oar_data_file *file) {
  file->input = oar_arena_string(arena, file->input);
  file->file = oar_arena_string(arena, file->file);
  file->columns = keep_names(arena, file->columns, file->column_count);
  file->categorical = keep_names(arena, file->categorical, file->categorical_count);
  file->classes = keep_names(arena, file->classes, file->class_count);
  file->decimal_mark = oar_arena_string(arena, file->decimal_mark);
}
