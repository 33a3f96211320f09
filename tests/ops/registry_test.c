// Rules that every op definition in the registry must keep.
#include "ops/registry.h"

#include <ctype.h>
#include <glob.h>
#include <string.h>

#include "tests/base/process.h"

// The primitives that have operands but no sharding rule. If an operand of one is sharded, the
// partitioner gathers the whole batch for it.
static const char *const unsharded_types[] = {
    // These are gone before the batch is sharded.
    "if",
    "while",
    "scan",
    "vjp",
    "size",
    "shape",
    "is_training",
    // These have no result to shard.
    "update",
    "keep",
    "mark_iteration",
    "skip_unless",
    // Their operands are scalars.
    "random_bits",
    "random_bits_at",
    // They need the whole batch.
    "last_occurrence",
    "replicated",
    "rows_read",  // It is gone before the partitioner runs.
    // A pass makes them after the partitioner has run.
    "spmm",
    "sddmm",
    // The partitioner itself emits it.
    "all_reduce",
    // The partitioner follows the batch through its body.
    "loop",
    // Lowering makes them, after the partitioner has run.
    "attention_kernel",
    "attention_gradient_kernel",
};

static bool is_listed_as_unsharded(const oar_op_def *def) {
  for (size_t i = 0; i < OAR_COUNT(unsharded_types); i++) {
    if (strcmp(unsharded_types[i], def->type) == 0) return true;
  }
  return false;
}

static bool has_operands(const oar_op_def *def) {
  for (size_t i = 0; i < oar_port_count(def->inputs); i++) {
    if (def->inputs[i].use != OAR_PORT_ATTRIBUTE) return true;
  }
  return false;
}

// A primitive that forgot its kind would have the default one.
TEST(each_op_of_the_composite_kind_has_a_decomposition) {
  for (size_t i = 0; oar_ops.at(i); i++) {
    const oar_op_def *def = oar_ops.at(i);
    if (def->kind == OAR_KIND_COMPOSITE && !def->decompose) fail_msg("%s has no kind", def->type);
  }
}

TEST(each_primitive_with_operands_has_a_sharding_rule_or_is_listed) {
  size_t listed = 0;
  for (size_t i = 0; oar_ops.at(i); i++) {
    const oar_op_def *def = oar_ops.at(i);
    if (def->kind == OAR_KIND_COMPOSITE || !has_operands(def)) continue;
    bool has_rule = def->sharding.label || def->sharding.regroups;
    if (is_listed_as_unsharded(def)) {
      listed++;
      if (has_rule) fail_msg("%s has a sharding rule, but is listed as unsharded", def->type);
    } else if (!has_rule) {
      fail_msg("%s has no sharding rule, and is not listed as unsharded", def->type);
    }
  }
  assert_int_equal(listed, OAR_COUNT(unsharded_types));
}

static bool is_name_character(char c) { return isalnum((unsigned char)c) || c == '_'; }

// Whether `text` names an op type. A type without an underscore, such as "keep", may also be an
// ordinary word, so it counts only in backticks or as a call.
static bool names_type(const char *text, const char *type) {
  for (const char *at = strstr(text, type); at; at = strstr(at + 1, type)) {
    char before = (char)(at == text ? ' ' : at[-1]);
    char after = at[strlen(type)];
    if (is_name_character(before) || is_name_character(after)) continue;
    bool is_code = (before == '`' && after == '`') || after == '(';
    if (is_code || strchr(type, '_')) return true;
  }
  return false;
}

static void assert_names_no_private_type(const char *text, const char *where) {
  for (size_t i = 0; text && oar_ops.at(i); i++) {
    const oar_op_def *def = oar_ops.at(i);
    // The plan's JSON has kernel kinds of these names, which the manual documents.
    if (def->kind == OAR_KIND_ALL_REDUCE || def->kind == OAR_KIND_LOOP) continue;
    if (!oar_is_public(def) && names_type(text, def->type)) {
      fail_msg("%s names %s, which is not a public op type", where, def->type);
    }
  }
}

TEST(a_type_is_told_from_an_ordinary_word) {
  assert_true(names_type("decomposes into window_dot.", "window_dot"));
  assert_true(names_type("keep the `keep` op", "keep"));
  assert_true(names_type("ol.unslice(x)", "unslice"));
  assert_false(names_type("keep `keepdims` and `--keep`", "keep"));
  assert_false(names_type("oar_op_def_set_vjp(def)", "vjp"));
}

TEST(no_public_summary_names_a_private_type) {
  for (size_t i = 0; oar_ops.at(i); i++) {
    const oar_op_def *def = oar_ops.at(i);
    if (!oar_is_public(def)) continue;
    assert_names_no_private_type(def->summary, def->type);
    for (size_t j = 0; j < oar_attribute_count(def); j++) {
      assert_names_no_private_type(def->attributes[j].summary, def->type);
    }
  }
}

TEST(only_the_page_on_architecture_names_private_types) {
  glob_t pages;
  assert_int_equal(glob("docs/*.md", 0, NULL, &pages), 0);
  assert_true(pages.gl_pathc > 1);
  for (size_t i = 0; i < pages.gl_pathc; i++) {
    const char *path = pages.gl_pathv[i];
    if (strcmp(path, "docs/architecture.md") == 0) continue;
    oar_text page = testing_read(path);
    assert_names_no_private_type(page.data, path);
    oar_text_free(&page);
  }
  globfree(&pages);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_op_of_the_composite_kind_has_a_decomposition),
      cmocka_unit_test(each_primitive_with_operands_has_a_sharding_rule_or_is_listed),
      cmocka_unit_test(a_type_is_told_from_an_ordinary_word),
      cmocka_unit_test(no_public_summary_names_a_private_type),
      cmocka_unit_test(only_the_page_on_architecture_names_private_types),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
