// Reads a file's op versions, and applies each type's upgrade rule one version at a time.
#include "framework/model_file/upgrade.h"

void oar_read_op_versions(oar_model_reader *reader) {
  const Oarlock__Program *model = reader->document.program;
  for (size_t i = 0; i < model->n_op_version; i++) {
    const Oarlock__OpVersion *listed = model->op_version[i];
    oar_model_reader_set_location(reader, listed, "op_version", listed->type);
    const oar_op_def *def = oar_find_def(reader->b, listed->type);
    if (!def) return;
    if (listed->version < 1 || listed->version > oar_op_version(def)) {
      oar_fail(reader->b,
               "the file has version %d of this op type, but this release has version %d",
               listed->version, oar_op_version(def));
    }
    if (oar_hash_table_get(&reader->versions, def->type)) {
      oar_fail(reader->b, "the op type is listed twice");
    }
    oar_hash_table_put(&reader->document.arena, &reader->versions, def->type, listed);
  }
}

static int version_in_file(const oar_model_reader *reader, const oar_op_def *def) {
  const Oarlock__OpVersion *listed = oar_hash_table_get(&reader->versions, def->type);
  if (listed) return listed->version;
  // A file with no format_version was written by hand, following this release's manual.
  bool is_hand_written = !reader->document.program->has_format_version;
  bool is_built_in = reader->b->graph->registry->find_built_in(def->type) == def;
  return is_hand_written && is_built_in ? def->version : 1;
}

size_t oar_upgrade_attributes(oar_model_reader *reader, const Oarlock__Op *op,
                              const oar_value *first_input, oar_attribute *attributes, size_t count,
                              size_t capacity) {
  const oar_op_def *def = oar_model_reader_op_def(reader, op);
  if (!def || !def->upgrade) return count;
  for (int from = version_in_file(reader, def); from < def->version; from++) {
    if (!oar_model_reader_ok(reader)) return 0;
    count = def->upgrade(def, from, first_input, attributes, count, capacity);
    if (count > capacity) {
      oar_fail(reader->b, "the upgrade from version %d gives too many attributes", from);
    }
  }
  return count;
}
