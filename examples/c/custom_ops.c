// Registers two op types, one made of other ops and one computed by a callback, each with its own
// gradient rule (VJP). Then it fits a curve with them, one step at a time.
//
//   cc custom_ops.c $(pkg-config --cflags --libs oarlock) -lm -o custom_ops
#include <math.h>
#include <oarlock.h>
#include <stdio.h>

// ---- cube: a decomposition, which is fused and runs on every device -----------------------------

static void cube_decompose(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  (void)user;
  oar_value *x = oar_op_input(op, 0);
  outputs[0] = OAR_OP(b, "multiply", OAR_INPUTS(x, OAR_OP(b, "multiply", OAR_INPUTS(x, x))));
}

// The derivative of x^3 is 3 x^2. Without this rule, Oarlock would differentiate the decomposition.
static void cube_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads,
                     void *user) {
  (void)user;
  oar_value *square = OAR_OP(b, "multiply", OAR_INPUTS(args->inputs[0], args->inputs[0]));
  oar_value *derivative =
      OAR_OP(b, "scale", OAR_INPUTS(square), OAR_ATTRIBUTES(OAR_FLOAT("factor", 3)));
  input_grads[0] = OAR_OP(b, "multiply", OAR_INPUTS(args->output_grads[0], derivative));
}

static oar_error *register_cube(void) {
  oar_op_def *def = oar_op_def_create("cube", "x to the third power.", NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "result");
  oar_op_def_set_decomposition(def, cube_decompose);
  oar_op_def_set_vjp(def, cube_vjp);
  return oar_op_def_register(def);
}

// ---- arctan: a host callback, for what other ops cannot express ---------------------------------

static const char *arctan_kernel(const oar_op *op, const oar_feed *inputs, const oar_fetch *outputs,
                                 void *user) {
  (void)op;
  (void)user;
  oar_dtype dtype = inputs[0].dtype;
  if (dtype != OAR_FLOAT32 && dtype != OAR_FLOAT64) return "x must be float32 or float64";
  size_t count = outputs[0].capacity / oar_dtype_size(dtype);
  for (size_t i = 0; i < count; i++) {
    if (dtype == OAR_FLOAT32) {
      ((float *)outputs[0].data)[i] = atanf(((const float *)inputs[0].data)[i]);
    } else {
      ((double *)outputs[0].data)[i] = atan(((const double *)inputs[0].data)[i]);
    }
  }
  return NULL;
}

// The derivative of arctan(x) is 1 / (1 + x^2).
static void arctan_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads,
                       void *user) {
  (void)user;
  oar_value *x = args->inputs[0];
  oar_value *square = OAR_OP(b, "multiply", OAR_INPUTS(x, x));
  oar_value *divisor = OAR_OP(b, "add", OAR_INPUTS(oar_scalar_like(b, x, 1), square));
  input_grads[0] = OAR_OP(b, "divide", OAR_INPUTS(args->output_grads[0], divisor));
}

static oar_error *register_arctan(void) {
  oar_op_def *def = oar_op_def_create("arctan", "The inverse tangent of each element.", NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "result");
  oar_op_def_set_kernel(def, arctan_kernel, NULL);  // With NULL, the result is shaped like x.
  oar_op_def_set_vjp(def, arctan_vjp);
  return oar_op_def_register(def);
}

// ---- Fitting y = arctan((rate * x)^3) -----------------------------------------------------------

enum { SAMPLES = 64, STEPS = 200 };
static const float true_rate = 1.5f;

static oar_error *build_model(oar_program *program) {
  oar_builder *b = oar_program_builder(program);
  oar_value *x = oar_input(b, "x", OAR_FLOAT32, 1, (int64_t[]){-1}, NULL);
  oar_value *y = oar_input(b, "y", OAR_FLOAT32, 1, (int64_t[]){-1}, NULL);
  const oar_feed start = {.name = "rate", .dtype = OAR_FLOAT32, .rank = 0, .data = &(float){1}};
  oar_value *rate = oar_parameter(b, &start, NULL, true);

  oar_value *cubed = OAR_OP(b, "cube", OAR_INPUTS(OAR_OP(b, "multiply", OAR_INPUTS(rate, x))));
  oar_value *prediction = OAR_OP(b, "arctan", OAR_INPUTS(cubed));
  oar_optimizer sgd = OAR_OPTIMIZER_INIT(OAR_SGD);
  sgd.learning_rate = 0.5;
  oar_minimize(b, OAR_OP(b, "mse_loss", OAR_INPUTS(prediction, y), .name = "loss"), &sgd);
  return oar_builder_take_error(b);
}

static oar_error *train(oar_executor *executor) {
  float x[SAMPLES], y[SAMPLES], loss, rate, gradient;
  for (int i = 0; i < SAMPLES; i++) {
    x[i] = (float)i / SAMPLES;
    y[i] = atanf(powf(true_rate * x[i], 3));
  }
  const oar_feed feeds[] = {
      {.name = "x", .dtype = OAR_FLOAT32, .rank = 1, .shape = (int64_t[]){SAMPLES}, .data = x},
      {.name = "y", .dtype = OAR_FLOAT32, .rank = 1, .shape = (int64_t[]){SAMPLES}, .data = y}};
  oar_fetch fetches[] = {
      {.name = "loss", .dtype = OAR_FLOAT32, .data = &loss, .capacity = sizeof loss},
      {.name = "rate", .dtype = OAR_FLOAT32, .data = &rate, .capacity = sizeof rate},
      {.name = "rate@grad", .dtype = OAR_FLOAT32, .data = &gradient, .capacity = sizeof gradient},
  };
  for (int step = 0; step <= STEPS; step++) {
    oar_error *error = oar_executor_step(executor, feeds, 2, fetches, 3);
    if (error) return error;
    if (step % 50) continue;
    printf("step %3d  loss %.6f  gradient %+.6f  rate %.4f\n", step, loss, gradient, rate);
  }
  return NULL;
}

int main(void) {
  oar_program *program = NULL;
  oar_executor *executor = NULL;
  oar_error *error = register_cube();
  if (!error) error = register_arctan();
  if (!error) error = oar_program_create("curve", &program);
  if (!error) error = build_model(program);
  if (!error) error = oar_executor_create(program, NULL, &executor);
  if (!error) error = train(executor);

  int status = error ? 1 : 0;
  if (error) fprintf(stderr, "%s\n", oar_error_message(error));
  oar_error_free(error);
  oar_executor_free(executor);
  oar_program_free(program);
  return status;
}
