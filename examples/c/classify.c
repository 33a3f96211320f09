// Builds a classifier, trains it on arrays in memory, and predicts.
//
//   cc classify.c $(pkg-config --cflags --libs oarlock) -o classify
#include <oarlock.h>
#include <stdio.h>

enum { SIDE = 40, SAMPLES = SIDE * SIDE };

// The model maps a point's two coordinates to the probability of each of two classes.
static oar_error *build_model(oar_program *program) {
  oar_builder *b = oar_program_builder(program);
  oar_value *x = oar_input(b, "point", OAR_FLOAT32, 2, (int64_t[]){-1, 2}, NULL);
  oar_value *label = oar_input(b, "label", OAR_INT64, 1, (int64_t[]){-1}, NULL);

  x = OAR_OP(b, "linear", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_INT("units", 32)), .name = "hidden");
  x = OAR_OP(b, "relu", OAR_INPUTS(x));
  x = OAR_OP(b, "linear", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_INT("units", 2)), .name = "logits");
  oar_output(b, OAR_OP(b, "softmax", OAR_INPUTS(x), .name = "probabilities"));
  OAR_OP(b, "accuracy", OAR_INPUTS(x, label), .name = "accuracy");

  oar_optimizer adam = OAR_OPTIMIZER_INIT(OAR_ADAM);
  adam.learning_rate = 0.01;
  oar_minimize(b, OAR_OP(b, "cross_entropy", OAR_INPUTS(x, label), .name = "loss"), &adam);
  return oar_builder_take_error(b);  // The first error in any call above, or NULL.
}

static bool print_metrics(const oar_report *report, void *user) {
  (void)user;
  if (report->epoch % 5 == 0) {
    printf("epoch %2d  loss %.3f  accuracy %.3f\n", (int)report->epoch, report->values[0],
           report->values[1]);
  }
  return true;
}

// The samples are a grid on the square [-1, 1] x [-1, 1]. Points within 0.7 of the centre are
// class 1.
static oar_error *train(oar_executor *executor) {
  static float points[SAMPLES][2];
  static int64_t labels[SAMPLES];
  for (int i = 0; i < SAMPLES; i++) {
    int row = i / SIDE, column = i % SIDE;
    float x = 2 * (float)column / (SIDE - 1) - 1;
    float y = 2 * (float)row / (SIDE - 1) - 1;
    points[i][0] = x;
    points[i][1] = y;
    labels[i] = x * x + y * y < 0.7f * 0.7f;
  }
  const oar_feed data[] = {{.name = "point",
                            .dtype = OAR_FLOAT32,
                            .rank = 2,
                            .shape = (int64_t[]){SAMPLES, 2},
                            .data = points},
                           {.name = "label",
                            .dtype = OAR_INT64,
                            .rank = 1,
                            .shape = (int64_t[]){SAMPLES},
                            .data = labels}};

  oar_training training = OAR_TRAINING_INIT;
  training.metrics = (const char *[]){"accuracy"};
  training.metric_count = 1;
  training.batch_size = 64;
  training.epochs = 20;

  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.training = &training;
  options.train_data = data;
  options.train_data_count = 2;
  options.on_metrics = print_metrics;
  return oar_executor_fit(executor, &options);
}

// Inference needs no labels, because "probabilities" does not depend on them.
static oar_error *predict(oar_executor *executor) {
  const float points[2][2] = {{0.1f, -0.2f}, {0.9f, 0.6f}};
  float probabilities[2][2];
  const oar_feed feed = {
      .name = "point", .dtype = OAR_FLOAT32, .rank = 2, .shape = (int64_t[]){2, 2}, .data = points};
  oar_fetch fetch = {.name = "probabilities",
                     .dtype = OAR_FLOAT32,
                     .data = probabilities,
                     .capacity = sizeof probabilities};
  oar_error *error = oar_executor_infer(executor, &feed, 1, &fetch, 1);
  for (int i = 0; i < 2 && !error; i++) {
    printf("(%.1f, %.1f) is in the disc with probability %.3f\n", points[i][0], points[i][1],
           probabilities[i][1]);
  }
  return error;
}

int main(void) {
  oar_program *program = NULL;
  oar_executor *executor = NULL;
  oar_error *error = oar_program_create("disc", &program);
  if (!error) error = build_model(program);
  if (!error) error = oar_executor_create(program, NULL, &executor);
  if (!error) error = train(executor);
  if (!error) error = predict(executor);

  int status = error ? 1 : 0;
  if (error) fprintf(stderr, "%s\n", oar_error_message(error));
  oar_error_free(error);
  oar_executor_free(executor);
  oar_program_free(program);
  return status;
}
