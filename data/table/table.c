// Builds a table from parsed records: indexes its column names, and notes its blank rows.
#include "data/table/table.h"

#include <stdarg.h>

#include "data/table/cell.h"
#include "data/table/layout.h"

// ---- Column names -------------------------------------------------------------------------------

const oar_table_column oar_ambiguous_column = {0};

static void index_name(oar_table *table, oar_hash_table *index, const char *name,
                       const oar_table_column *column) {
  if (!name) return;
  bool is_duplicate = oar_hash_table_get(index, name);
  oar_hash_table_put(&table->arena, index, name, is_duplicate ? &oar_ambiguous_column : column);
}

static oar_error *name_columns(oar_table *table) {
  table->columns = OAR_NEW(&table->arena, oar_table_column, table->width);
  for (size_t i = 0; i < table->width && !table->arena.failed; i++) {
    oar_table_column *column = &table->columns[i];
    const char *heading = table->header ? oar_csv_record_cell(&table->csv, table->header, i) : NULL;
    column->name = heading ? oar_arena_string(&table->arena, heading)
                           : oar_arena_printf(&table->arena, "%zu", i + 1);
    if (!column->name || !*column->name) continue;
    index_name(table, &table->by_name, column->name, column);
    index_name(table, &table->by_folded_name, oar_cell_folded(&table->arena, column->name), column);
  }
  return table->arena.failed ? oar_out_of_memory() : NULL;
}

const oar_table_column *oar_table_lookup(oar_table *table, const char *name) {
  const oar_table_column *column = oar_hash_table_get(&table->by_name, name);
  if (column) return column;
  const char *folded = oar_cell_folded(&table->arena, name);
  return folded ? oar_hash_table_get(&table->by_folded_name, folded) : NULL;
}

// ---- Blank rows ---------------------------------------------------------------------------------

static oar_error *find_blank_rows(oar_table *table) {
  size_t first_line = table->header ? table->header->line : oar_table_line(table, 0);
  int64_t next_row = 0;
  for (size_t i = 0; i < table->csv.blank_count; i++) {
    size_t line = oar_csv_blank_record_at(&table->csv, i)->line;
    if (line < first_line) {
      table->first_blank_record++;
      continue;
    }
    while (next_row < table->rows && oar_table_line(table, next_row) < line) next_row++;
    if (next_row == table->rows) break;
    if (!OAR_PUSH(&table->arena, table->blank_rows, next_row)) return oar_out_of_memory();
  }
  return NULL;
}

oar_error *oar_table_keep_blank_rows(oar_table *table) {
  size_t blank_count = table->blank_rows.count;
  if (!blank_count) return NULL;
  oar_csv_record *merged =
      OAR_NEW(&table->arena, oar_csv_record, (size_t)table->rows + blank_count);
  if (!merged) return oar_out_of_memory();
  size_t count = 0, blank = 0;
  for (int64_t row = 0; row < table->rows; row++) {
    for (; blank < blank_count && table->blank_rows.items[blank] == row; blank++) {
      merged[count++] = *oar_csv_blank_record_at(&table->csv, table->first_blank_record + blank);
    }
    merged[count++] = table->row_records[row];
  }
  table->row_records = merged;
  table->rows = (int64_t)count;
  table->blank_rows.count = 0;
  return NULL;
}

// ---- Reading ------------------------------------------------------------------------------------

static oar_error *read_table(oar_span text, bool expects_decimal_commas, oar_table *table) {
  OAR_TRY(oar_csv_parse(text, expects_decimal_commas, &table->csv));
  oar_table_layout layout = {0};
  OAR_TRY(oar_find_table_layout(&table->csv, &layout));
  table->header = layout.header;
  table->header_may_be_a_row = layout.header_may_be_a_row;
  table->row_records = oar_csv_record_at(&table->csv, layout.first_row);
  table->rows = (int64_t)(table->csv.count - layout.first_row);
  table->width = layout.width;
  OAR_TRY(find_blank_rows(table));
  return name_columns(table);
}

oar_error *oar_table_read(const char *path, oar_span text, bool expects_decimal_commas,
                          oar_table *table) {
  table->path = path;
  return oar_error_prefix(read_table(text, expects_decimal_commas, table), "%s", path);
}

void oar_table_free_cells(oar_table *table) {
  oar_text_free(&table->csv.offsets);
  oar_text_free(&table->csv.cells);
  oar_arena_free(&table->parsed);
}

void oar_table_free(oar_table *table) {
  oar_arena_free(&table->parsed);
  oar_csv_free(&table->csv);
  oar_arena_free(&table->arena);
}

oar_error *oar_table_cell_error(const oar_table *table, int64_t row, size_t column,
                                const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  oar_error *error = oar_verrorf(OAR_ERROR_DATA, format, arguments);
  va_end(arguments);
  return oar_error_prefix(error, "%s: line %zu, column %zu (\"%s\")", table->path,
                          oar_table_line(table, row), column + 1, table->columns[column].name);
}
