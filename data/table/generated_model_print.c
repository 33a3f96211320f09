#include <inttypes.h>

#include "data/table/generated_model.h"

enum { LINE_WIDTH = 100, WANTED_STEPS = 3000, FEWEST_EPOCHS = 10, MOST_EPOCHS = 100 };

static void print_string(oar_text *model, const char *string) {
  oar_text_printf(model, "\"");
  for (; *string; string++) {
    unsigned char byte = (unsigned char)*string;
    if (byte < ' ' || byte == '\x7f') {
      oar_text_printf(model, "\\%03o", byte);
    } else {
      oar_text_printf(model, "%s%c", byte == '"' || byte == '\\' ? "\\" : "", byte);
    }
  }
  oar_text_printf(model, "\"");
}

static void print_list(oar_text *model, const char *field, const oar_name_list *names) {
  if (!names->count) return;
  size_t line_start = model->size;
  oar_text_printf(model, "    %s: [", field);
  OAR_EACH (name, *names) {
    if (name > names->items && model->size - line_start + strlen(*name) + 5 > LINE_WIDTH) {
      line_start = model->size + 2;
      oar_text_printf(model, ",\n      ");
    } else if (name > names->items) {
      oar_text_printf(model, ", ");
    }
    print_string(model, *name);
  }
  oar_text_printf(model, "]\n");
}

static void print_network(const oar_generated_model *draft, oar_text *model) {
  bool classifies = draft->classes.count;
  size_t outputs = classifies ? draft->classes.count : draft->targets.count;
  int units = draft->rows < 10000 ? 64 : 256;
  oar_text_printf(
      model,
      "# A network with two hidden layers, as a start. Edit it freely.\n\n"
      "input { name: \"features\" shape: [-1, %" PRId64
      "] }\n"
      "input { name: \"target\" %s }\n\n",
      draft->width,
      classifies ? "dtype: INT64 shape: [-1]" : oar_phrasef("shape: [-1, %zu]", outputs).text);
  const char *result = classifies ? "logits" : "prediction";
  oar_text_printf(
      model,
      "op { type: \"linear\" input: \"features\" output: \"fc1\" attr { name: \"units\" i: %d } }\n"
      "op { type: \"relu\" input: \"fc1\" output: \"hidden1\" }\n"
      "op { type: \"linear\" input: \"hidden1\" output: \"fc2\" attr { name: \"units\" i: %d } }\n"
      "op { type: \"relu\" input: \"fc2\" output: \"hidden2\" }\n"
      "op { type: \"linear\" input: \"hidden2\" output: \"%s\" attr { name: \"units\" i: %zu } }\n"
      "op { type: \"%s\" input: [\"%s\", \"target\"] output: \"loss\" }\n",
      units, units, result, outputs, classifies ? "cross_entropy" : "mse_loss", result);
  if (classifies) {
    oar_text_printf(model,
                    "op { type: \"accuracy\" input: [\"logits\", \"target\"] output: "
                    "\"accuracy\" }\n");
  }
  oar_text_printf(model, "\noutput: \"%s\"\n\n", result);
}

static void begin_data(const oar_generated_model *draft, oar_text *model, const char *input) {
  oar_text_printf(model, "  train_data {\n    input: \"%s\"\n    file: ", input);
  print_string(model, draft->file);
  oar_text_printf(model, "\n");
  if (draft->decimal_mark) {
    oar_text_printf(model, "    decimal_mark: \"%s\"\n", draft->decimal_mark);
  }
}

static void print_data(const oar_generated_model *draft, oar_text *model) {
  begin_data(draft, model, "features");
  print_list(model, "column", &draft->numeric);
  print_list(model, "categorical", &draft->categorical);
  oar_text_printf(model, "    standardize: true\n    %smissing: FILL_MEAN  # Or DROP_ROW.\n  }\n",
                  draft->features_have_gaps ? "" : "# ");
  begin_data(draft, model, "target");
  print_list(model, "column", &draft->targets);
  print_list(model, "class_name", &draft->classes);
  if (!draft->classes.count) {
    oar_text_printf(model, "    standardize: true  # So always guessing the mean has loss 1.\n");
  }
  oar_text_printf(model, "%s  }\n", draft->targets_have_gaps ? "    missing: DROP_ROW\n" : "");
}

void oar_generated_model_print(const oar_generated_model *draft, oar_text *model) {
  print_network(draft, model);
  int64_t batch_size = draft->rows < 10000 ? 32 : 128;
  int64_t epochs = WANTED_STEPS / oar_ceil_div(draft->rows, batch_size);
  oar_text_printf(model,
                  "training {\n"
                  "  loss: \"loss\"\n%s"
                  "  optimizer { type: ADAMW learning_rate: 0.001 }\n"
                  "  batch_size: %" PRId64 "\n  epochs: %" PRId64 "\n  eval_fraction: 0.2\n",
                  draft->classes.count ? "  metric: \"accuracy\"\n" : "", batch_size,
                  oar_max(FEWEST_EPOCHS, oar_min(epochs, MOST_EPOCHS)));
  print_data(draft, model);
  oar_text_printf(model, "}\n");
}
