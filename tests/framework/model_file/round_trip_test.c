// A saved program reads back as the same program.
#include <string.h>

#include "framework/ir/attribute.h"
#include "framework/ir/initializer.h"
#include "tests/framework/programs.h"

static oar_program *reloaded(const oar_program *program, oar_format format) {
  char *data = NULL;
  size_t size = 0;
  oar_program *result = NULL;
  assert_ok(oar_program_serialize(program, format, &data, &size));
  assert_ok(oar_program_parse(data, size, format, "saved", &result));
  oar_free(data);
  return result;
}

static void assert_same_initial_values(const oar_program *a, const oar_state *first,
                                       const oar_program *b, const oar_state *second) {
  oar_arena arena = {0};
  size_t size = oar_byte_count(&first->type);
  void *initial[] = {oar_arena_allocate(&arena, size, 1), oar_arena_allocate(&arena, size, 1)};
  oar_state_initialize(a, first, 3, initial[0]);
  oar_state_initialize(b, second, 3, initial[1]);
  assert_memory_equal(initial[0], initial[1], size);
  assert_int_equal(first->trainable, second->trainable);
  oar_arena_free(&arena);
}

static void assert_same_attributes(const oar_op *first, const oar_op *second) {
  oar_text keys[2] = {0};
  for (size_t i = 0; i < oar_attribute_count(first->def); i++) {
    oar_attribute_encode(&first->attributes[i], &keys[0]);
    oar_attribute_encode(&second->attributes[i], &keys[1]);
  }
  assert_int_equal(keys[0].size, keys[1].size);
  if (keys[0].size) assert_memory_equal(keys[0].data, keys[1].data, keys[0].size);
  oar_text_free(&keys[0]);
  oar_text_free(&keys[1]);
}

// Compares two values' ops, and recursively their unnamed operands. The caller visits the named
// ones.
static void assert_same_computation(const oar_value *a, const oar_value *b) {
  const oar_op *first = a->op, *second = b->op;
  assert_string_equal(type_of(a).text, type_of(b).text);
  assert_ptr_equal(first->def, second->def);
  assert_int_equal(a->id - first->outputs[0]->id, b->id - second->outputs[0]->id);
  if (first->is_random) assert_int_equal(first->random_stream, second->random_stream);
  assert_same_attributes(first, second);
  assert_int_equal(first->input_count, second->input_count);
  for (size_t i = 0; i < first->input_count; i++) {
    if (!first->inputs[i]) {
      assert_null(second->inputs[i]);
    } else if (first->inputs[i]->name) {
      assert_string_equal(first->inputs[i]->name, second->inputs[i]->name);
    } else {
      assert_same_computation(first->inputs[i], second->inputs[i]);
    }
  }
}

static void assert_same_optimizers(const oar_program *a, const oar_program *b) {
  assert_listed(b, OAR_LIST_OPTIMIZERS, listed(a, OAR_LIST_OPTIMIZERS).text);
  for (size_t i = 0; i < a->optimizers.count; i++) {
    const oar_optimizer_record *x = &a->optimizers.items[i], *y = &b->optimizers.items[i];
    assert_string_equal(x->loss, y->loss);
    assert_int_equal(x->parameters.count, y->parameters.count);
    assert_int_equal(x->options.type, y->options.type);
    assert_memory_equal(&x->options.learning_rate, &y->options.learning_rate, 6 * sizeof(double));
  }
}

static void assert_round_trips(const oar_program *program) {
  const oar_format formats[] = {OAR_FORMAT_TEXT, OAR_FORMAT_BINARY};
  for (size_t i = 0; i < OAR_COUNT(formats); i++) {
    const oar_format format = formats[i];
    oar_program *copy = reloaded(program, format);
    OAR_EACH (binding, program->graph->names) {
      const oar_value *value = binding->value, *twin = find(copy, binding->name);
      assert_string_equal(value->name, twin->name);
      assert_same_computation(value, twin);
      if (value->op->state)
        assert_same_initial_values(program, value->op->state, copy, twin->op->state);
    }
    assert_listed(copy, OAR_LIST_OUTPUTS, listed(program, OAR_LIST_OUTPUTS).text);
    assert_same_optimizers(program, copy);

    // After the first round trip, the saved text is a fixed point.
    oar_program *third = reloaded(copy, format);
    char *data[2];
    size_t sizes[2];
    assert_ok(oar_program_serialize(copy, OAR_FORMAT_TEXT, &data[0], &sizes[0]));
    assert_ok(oar_program_serialize(third, OAR_FORMAT_TEXT, &data[1], &sizes[1]));
    assert_string_equal(data[0], data[1]);
    oar_free(data[0]);
    oar_free(data[1]);
    oar_program_free(third);
    oar_program_free(copy);
  }
}

static void assert_sketch_round_trips(const char *text) {
  sketch *s = sketch_of(text);
  assert_round_trips(s->program);
  sketch_free(s);
}

TEST(the_example_model_round_trips_with_its_training_section) {
  oar_program *program = NULL;
  assert_ok(oar_program_load("examples/fashion_mlp.pbtxt", &program));
  assert_round_trips(program);
  oar_program *copy = reloaded(program, OAR_FORMAT_TEXT);
  oar_training training = OAR_TRAINING_INIT;
  oar_program_get_training(copy, &training);
  assert_string_equal(oar_program_name(copy), "fashion_mlp");
  assert_string_equal(training.metrics[0], "accuracy");
  assert_string_equal(training.train_files[1].file, "train-labels-idx1-ubyte.gz");
  assert_int_equal(training.eval_file_count, 2);
  assert_int_equal(training.epochs, 5);
  oar_program_free(copy);
  oar_program_free(program);
}

TEST(reuse_patterns_random_streams_and_aliases_round_trip) {
  oar_program *program = parse(
      "input { name: 'x' dtype: BFLOAT16 shape: [-1, -1, -1, 4] dim_name: ['', 'time', '', ''] }"
      "input { name: 'other' shape: [-1, -1] dim_name: ['time', 'batch'] }"
      "initializer { match: '*.bias' type: NORMAL std: 0.02 }"
      "parameter { name: 'own.bias' shape: 3 initializer { type: UNIFORM low: -2 } }"
      "parameter { name: 'free.bias' shape: 3 trainable: false }"
      "parameter { name: 'count' dtype: INT64 initializer { type: CONSTANT value: 7 } }"
      "function { name: 'f' input: 'x' output: 'y'"
      "  op { type: 'linear' name: 'fc' input: 'x' output: 'z' attr { name: 'units' i: 4 } }"
      "  op { type: 'dropout' input: 'z' output: ['y', 'mask'] } }"
      "op { type: 'f' name: 'net' repeat: 2 input: 'x' output: 'a' }"
      "op { type: 'f' name: 'net' repeat: 2 reuse: true input: 'a' output: 'b' }"
      "op { type: 'dropout' input: 'b' output: ['', 'only_mask'] site: 5 }"
      "alias { name: 'scores' value: 'b' } output: ['b', 'only_mask']");
  assert_round_trips(program);
  oar_program_free(program);
}

TEST(every_number_round_trips) {
  assert_sketch_round_trips(
      "parameter [0.1, -0.0, 1e-45, 3.4028235e38, inf, -inf, nan, 16777215]; parameter <100, 50>;"
      "parameter float64[0.1, 5e-324, 1.7976931348623157e308]; parameter <0, 3>;"
      "parameter float16<9>; parameter bfloat16<9>; buffer bool<9>; buffer uint8<2, 2> 255;"
      "buffer int64[9223372036854775807, -9223372036854775808, 9007199254740993];"
      "constant(value=int32[[1], [-2147483648]]); scale(<1>, factor=0.1, bias=-0.0);"
      "sum(<2>, axis=[])");
}

TEST(gradients_of_any_order_round_trip) {
  assert_sketch_round_trips(
      "x = <b, t, 4>; h = dropout(tanh(linear(x, units=6)), axis=[0, 2], generator=noise);"
      "parts = split(h, sections=2, axis=-1); y = concat(parts:1, mean(parts, axis=1, "
      "keepdims=true),"
      "axis=1); loss = add(cross_entropy(max(y, axis=1), int32<b>), mse_loss(x, exp(x)));"
      "gradients(loss, x, linear_0.weight); gradients(multiply(x@grad, x@grad), linear_0.bias)");
}

TEST(optimizers_and_updates_round_trip) {
  assert_sketch_round_trips(
      "v = parameter <2>; w = parameter <2>; average = buffer <2>; update(average, add(v, w));"
      "first = sum(multiply(v, w)); second = sum(w);"
      "slow = sgd(first, v, learning_rate=0.1, momentum=0.9, weight_decay=0.25);"
      "adamw(second, w, betas=[0.5, 0.75], eps=1e-6, weight_decay=0)");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_example_model_round_trips_with_its_training_section),
      cmocka_unit_test(reuse_patterns_random_streams_and_aliases_round_trip),
      cmocka_unit_test(every_number_round_trips),
      cmocka_unit_test(gradients_of_any_order_round_trip),
      cmocka_unit_test(optimizers_and_updates_round_trip),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
