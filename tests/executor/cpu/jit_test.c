// Compiled bodies give the same bits as the microkernels, on each instruction set. Only which NaN
// they give may differ.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "executor/cpu/instruction_set.h"
#include "executor/cpu/jit/jit.h"
#include "framework/ir/numbers.h"
#include "tests/executor/random_graph.h"

static const oar_tensor *results_of(sketch *s, const fetch_list *names, const char *isa,
                                    bool compiles) {
  setenv("OARLOCK_JIT", compiles ? "1" : "0", true);
  trial t = trial_start(s, (setup){.devices = "cpu", .optimize = true, .threads = 2, .isa = isa});
  const oar_tensor *results = trial_run(t, TRAINING, names);
  oar_executor_free(t.executor);
  return results;
}

static bool have_same_bits(const char *name, oar_tensor compiled, oar_tensor interpreted) {
  oar_dtype dtype = compiled.type.dtype;
  size_t size = oar_dtype_size(dtype);
  for (int64_t i = 0; i < oar_element_count(&compiled.type); i++) {
    double a = oar_load_float(dtype, compiled.data, i),
           b = oar_load_float(dtype, interpreted.data, i);
    size_t at = (size_t)i * size;
    if (isnan(a) && isnan(b)) continue;
    if (memcmp((char *)compiled.data + at, (char *)interpreted.data + at, size) == 0) continue;
    print_error("element %ld of %s is %.9g, not %.9g\n", (long)i, name, a, b);
    return false;
  }
  return true;
}

// Checks the fetches, and frees the sketch.
static void assert_same_bits(sketch *s, const fetch_list *names) {
  static const char *const instruction_sets[] = {"avx2", "avx512"};
  for (size_t i = 0; i < OAR_COUNT(instruction_sets); i++) {
    const oar_tensor *compiled = results_of(s, names, instruction_sets[i], true);
    const oar_tensor *interpreted = results_of(s, names, instruction_sets[i], false);
    for (size_t k = 0; k < names->count; k++) {
      if (have_same_bits(names->items[k], compiled[k], interpreted[k])) continue;
      fail_msg("with %s, in:\n%s", instruction_sets[i], s->text.data);
    }
  }
  sketch_free(s);
}

#define FETCH(s, names, ...) \
  OAR_PUSH(&(s)->arena, names, oar_value_name(sketch_add(s, __VA_ARGS__)))

static bool has_compiler(void) {
  unsetenv("OARLOCK_ISA");
  oar_jit jit;
  oar_jit_start(&jit, oar_target_microkernels()->simd_width);
  bool is_usable = jit.simd_width != 0;
  oar_jit_free(&jit);
  return is_usable;
}

TEST(every_float_map_on_all_kinds_of_number) {
  enum { COUNT = 20003 };
  static const char *const unary[] = {"sqrt",     "exp", "expm1", "tanh",  "erf",
                                      "negative", "abs", "sign",  "floor", "round"};
  static const char *const binary[] = {"add",     "subtract",     "multiply", "divide",
                                       "maximum", "minimum",      "equal",    "not_equal",
                                       "greater", "greater_equal"};
  sketch *s = sketch_of("");
  s->special = true;
  sketch_add(s, "x = <%d>~-110:110; y = <%d>~-4:4", COUNT, COUNT);
  float *x = (float *)sketch_feed_of(s, "x")->data;
  for (int i = 0; i < COUNT; i += 2) x[i] = oar_float_of((uint32_t)testing_random(&s->random));
  fetch_list names = {0};
  for (size_t i = 0; i < OAR_COUNT(unary); i++) {
    FETCH(s, names, "%s(x)", unary[i]);
    FETCH(s, names, "%s(y)", unary[i]);
  }
  for (size_t i = 0; i < OAR_COUNT(binary); i++) {
    FETCH(s, names, "%s(x, y)", binary[i]);
    FETCH(s, names, "%s(0, x)", binary[i]);
  }
  FETCH(s, names, "cast(x, dtype=float16)");
  FETCH(s, names, "cast(x, dtype=bfloat16)");
  FETCH(s, names, "cast(x, dtype=bool)");
  assert_same_bits(s, &names);
}

// Each width ends a row in another way, and the row vector keeps the rows from being joined.
TEST(every_type_at_every_width) {
  static const char *const types[] = {"float32", "float16", "bfloat16", "int32", "uint8", "bool"};
  static const int widths[] = {1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 47, 64, 65, 127};
  for (size_t t = 0; t < OAR_COUNT(types); t++) {
    sketch *s = sketch_of("");
    s->special = true;
    fetch_list names = {0};
    for (size_t w = 0; w < OAR_COUNT(widths); w++) {
      const char *type = types[t], *other = types[(t + w) % OAR_COUNT(types)];
      sketch_add(s, "x%zu = %s<5, %d>; top%zu = maximum(x%zu, %s<%d>)", w, type, widths[w], w, w,
                 type, widths[w]);
      FETCH(s, names, "where(greater_equal(x%zu, %s<5, 1>), top%zu, %s<>)", w, type, w, type);
      FETCH(s, names, "where(bool<5, %d>, x%zu, minimum(top%zu, %s<5, 1>))", widths[w], w, w, type);
      FETCH(s, names, "cast(top%zu, dtype=%s)", w, other);
    }
    assert_same_bits(s, &names);
  }
}

TEST(integer_arithmetic_wraps_alike) {
  sketch *s = sketch_of("");
  s->special = true;
  fetch_list names = {0};
  sketch_add(s, "a = int32<999>; b = int32<999>");
  FETCH(s, names, "subtract(multiply(add(a, b), a), b)");
  FETCH(s, names, "shift_right_logical(a, int32<999>~-2:40)");
  FETCH(s, names, "logical_and(not_equal(a, b), logical_not(greater(a, b)))");
  assert_same_bits(s, &names);
}

// All the links of the chain are live until the sum takes them, last first.
TEST(more_values_than_registers_are_spilled) {
  enum { LINKS = 50 };
  sketch *s = sketch_of("v0 = <7, 45>; sum50 = <7, 1>");
  for (int i = 1; i <= LINKS; i++) sketch_add(s, "v%d = tanh(v%d)", i, i - 1);
  for (int i = LINKS; i > 0; i--) sketch_add(s, "sum%d = subtract(v%d, sum%d)", i - 1, i, i);
  assert_same_bits(s, &(fetch_list){(const char *[]){"sum0"}, 1});
}

// Returns the end of a page, after which any access crashes.
static char *map_guarded_page(size_t page) {
  char *start = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(start != MAP_FAILED && mprotect(start + page, page, PROT_NONE) == 0);
  return start + page;
}

// The sanitizers cannot see into compiled code.
TEST(no_access_goes_beyond_a_row) {
  static const oar_dtype dtypes[] = {OAR_FLOAT32, OAR_FLOAT16, OAR_BFLOAT16, OAR_UINT8};
  if (!has_compiler()) skip();
  size_t page = (size_t)getpagesize();
  char *from = map_guarded_page(page), *to = map_guarded_page(page);
  memset(from - page, 1, page);
  for (int width = 8; width <= oar_target_microkernels()->simd_width; width *= 2) {
    for (size_t t = 0; t < OAR_COUNT(dtypes); t++) {
      oar_jit jit;
      oar_jit_start(&jit, width);
      oar_lane_program copy = {.arena = &jit.arena, .simd_width = width};
      const oar_stream stream = {.dtype = dtypes[t], .kind = OAR_STREAM_DENSE};
      oar_add_lane_store(&copy, stream, oar_add_lane_load(&copy, stream));
      for (int64_t count = 1; count < 100; count++) {
        size_t bytes = (size_t)count * oar_dtype_size(dtypes[t]);
        oar_stream_cursor frame[] = {{.row = from - bytes}, {.row = to - bytes}};
        memset(to - page, 0, page);
        oar_jit_compile(&jit, &copy)->run(frame, 1, count);
        assert_memory_equal(to - bytes, from - bytes, bytes);
        assert_int_equal(*(to - bytes - 1), 0);
      }
      oar_jit_free(&jit);
    }
  }
  munmap(from - page, 2 * page);
  munmap(to - page, 2 * page);
}

TEST(random_graphs) {
  for (int64_t seed = 0; seed < env_int_or("OARLOCK_TEST_GRAPHS", 300); seed++) {
    random_graph graph = random_graph_of((uint64_t)seed);
    assert_same_bits(graph.s, &graph.fetches);
  }
}

// Makes every later request for executable memory fail, as a hardened system does.
static void forbid_executable_memory(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog program = {.len = OAR_COUNT(filter), .filter = filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
    skip();
}

// This must be the last test, since the process cannot lift the ban.
TEST(without_executable_memory_the_microkernels_run) {
  sketch *s = sketch_of("y = gelu(layer_norm(<40, 50>))");
  const fetch_list names = {(const char *[]){"y"}, 1};
  oar_tensor compiled = *results_of(s, &names, NULL, true);
  forbid_executable_memory();
  assert_false(has_compiler());
  assert_true(have_same_bits("y", compiled, *results_of(s, &names, NULL, true)));
  sketch_free(s);
}

TEST(a_processor_with_avx2_has_the_compiler) {
  unsetenv("OARLOCK_ISA");
  assert_int_equal(has_compiler(), oar_target_microkernels()->simd_width >= 8);
}

int main(void) {
#ifndef __x86_64__
  return 0;  // There is no compiler to compare.
#endif
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_processor_with_avx2_has_the_compiler),
      cmocka_unit_test(every_float_map_on_all_kinds_of_number),
      cmocka_unit_test(every_type_at_every_width),
      cmocka_unit_test(integer_arithmetic_wraps_alike),
      cmocka_unit_test(more_values_than_registers_are_spilled),
      cmocka_unit_test(no_access_goes_beyond_a_row),
      cmocka_unit_test(random_graphs),
      cmocka_unit_test(without_executable_memory_the_microkernels_run),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
