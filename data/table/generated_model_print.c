// Prints the model file for `oarlock init`: a perceptron with two hidden layers, trained with
// AdamW. It is printed from a template, and not through the protobuf writer, so that it can have
// comments and a layout that is pleasant to edit.
#include <inttypes.h>
#include <string.h>

#include "data/table/generated_model.h"
#include "framework/ir/tensor.h"

enum { LINE_WIDTH = 100 };

// The number of epochs aims at WANTED_STEPS steps in all, within these limits.
enum { WANTED_STEPS = 3000, MIN_EPOCHS = 10, MAX_EPOCHS = 100 };

// A larger table gets wider layers and larger batches.
static bool is_large(const oar_generated_model *model) { return model->rows >= 10000; }

static bool classifies(const oar_generated_model *model) { return model->classes.count > 0; }

static void print_string(oar_text *text, const char *string) {
  oar_text_printf(text, "\"");
  for (; *string; string++) {
    unsigned char byte = (unsigned char)*string;
    if (byte < ' ' || byte == '\x7f') {
      oar_text_printf(text, "\\%03o", byte);
    } else if (byte == '"' || byte == '\\') {
      oar_text_printf(text, "\\%c", byte);
    } else {
      oar_text_printf(text, "%c", byte);
    }
  }
  oar_text_printf(text, "\"");
}

// Prints `field: ["a", "b"]`, wrapped at LINE_WIDTH, or nothing for an empty list.
static void print_list(oar_text *text, const char *field, const oar_name_list *names) {
  if (!names->count) return;
  size_t line_start = text->size;
  oar_text_printf(text, "    %s: [", field);
  print_string(text, names->items[0]);
  for (size_t i = 1; i < names->count; i++) {
    size_t item_width = strlen(names->items[i]) + strlen(", \"\",");
    if (text->size - line_start + item_width > LINE_WIDTH) {
      oar_text_printf(text, ",\n");
      line_start = text->size;
      oar_text_printf(text, "      ");
    } else {
      oar_text_printf(text, ", ");
    }
    print_string(text, names->items[i]);
  }
  oar_text_printf(text, "]\n");
}

static void print_inputs(const oar_generated_model *model, oar_text *text) {
  oar_text_printf(text, "input { name: \"features\" shape: [-1, %" PRId64 "] }\n",
                  model->feature_width);
  if (classifies(model)) {
    oar_text_printf(text, "input { name: \"target\" dtype: INT64 shape: [-1] }\n\n");
  } else {
    oar_text_printf(text, "input { name: \"target\" shape: [-1, %zu] }\n\n", model->targets.count);
  }
}

static void print_network(const oar_generated_model *model, oar_text *text) {
  int units = is_large(model) ? 256 : 64;
  size_t outputs = classifies(model) ? model->classes.count : model->targets.count;
  const char *result = classifies(model) ? "logits" : "prediction";
  const char *loss = classifies(model) ? "cross_entropy" : "mse_loss";
  oar_text_printf(
      text,
      "op { type: \"linear\" input: \"features\" output: \"fc1\" attr { name: \"units\" i: %d } }\n"
      "op { type: \"relu\" input: \"fc1\" output: \"hidden1\" }\n"
      "op { type: \"linear\" input: \"hidden1\" output: \"fc2\" attr { name: \"units\" i: %d } }\n"
      "op { type: \"relu\" input: \"fc2\" output: \"hidden2\" }\n"
      "op { type: \"linear\" input: \"hidden2\" output: \"%s\" attr { name: \"units\" i: %zu } }\n"
      "op { type: \"%s\" input: [\"%s\", \"target\"] output: \"loss\" }\n",
      units, units, result, outputs, loss, result);
  if (classifies(model)) {
    oar_text_printf(
        text, "op { type: \"accuracy\" input: [\"logits\", \"target\"] output: \"accuracy\" }\n");
  }
  oar_text_printf(text, "\noutput: \"%s\"\n\n", result);
}

static void begin_train_data(const oar_generated_model *model, oar_text *text, const char *input) {
  oar_text_printf(text, "  train_data {\n    input: \"%s\"\n    file: ", input);
  print_string(text, model->file);
  oar_text_printf(text, "\n");
  if (model->decimal_mark) oar_text_printf(text, "    decimal_mark: \"%s\"\n", model->decimal_mark);
}

static void print_feature_data(const oar_generated_model *model, oar_text *text) {
  begin_train_data(model, text, "features");
  print_list(text, "column", &model->numeric);
  print_list(text, "categorical", &model->categorical);
  oar_text_printf(text, "    standardize: true\n");
  const char *comment_out = model->has_missing_features ? "" : "# ";
  oar_text_printf(text, "    %smissing: FILL_MEAN  # Or DROP_ROW.\n  }\n", comment_out);
}

static void print_target_data(const oar_generated_model *model, oar_text *text) {
  begin_train_data(model, text, "target");
  print_list(text, "column", &model->targets);
  print_list(text, "class_name", &model->classes);
  if (!classifies(model)) {
    oar_text_printf(text, "    standardize: true  # So always guessing the mean has loss 1.\n");
  }
  if (model->has_missing_targets) oar_text_printf(text, "    missing: DROP_ROW\n");
  oar_text_printf(text, "  }\n");
}

static void print_training(const oar_generated_model *model, oar_text *text) {
  int64_t batch_size = is_large(model) ? 128 : 32;
  int64_t epochs = WANTED_STEPS / oar_ceil_div(model->rows, batch_size);
  epochs = oar_max(MIN_EPOCHS, oar_min(epochs, MAX_EPOCHS));
  oar_text_printf(text, "training {\n  loss: \"loss\"\n");
  if (classifies(model)) oar_text_printf(text, "  metric: \"accuracy\"\n");
  oar_text_printf(text, "  optimizer { type: ADAMW learning_rate: 0.001 }\n");
  oar_text_printf(text, "  batch_size: %" PRId64 "\n", batch_size);
  oar_text_printf(text, "  epochs: %" PRId64 "\n", epochs);
  oar_text_printf(text, "  eval_fraction: 0.2\n");
  print_feature_data(model, text);
  print_target_data(model, text);
  oar_text_printf(text, "}\n");
}

void oar_generated_model_print(const oar_generated_model *model, oar_text *text) {
  oar_text_printf(text, "# A network with two hidden layers, as a start. Edit it freely.\n\n");
  print_inputs(model, text);
  print_network(model, text);
  print_training(model, text);
}
