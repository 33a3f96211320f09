// Prints a kernel as a title and a line for each instruction, whose value is called r0, r1 and so
// on. An operand reads "NAME+OFFSET SHAPE by STRIDES", less the parts that say nothing. A loop's
// body numbers its values afresh, so there "^" marks a value from outside the loop.
#include "passes/print/kernel_listing.h"

#include <inttypes.h>
#include <string.h>

#include "passes/print/graph_listing.h"

typedef struct {
  oar_text *out;
  int indent;
  const oar_kernel *loop;  // The innermost loop that the listing is in, or NULL.
} printer;

// ---- Titles -------------------------------------------------------------------------------------

// The name of the model's op that a primitive was derived from, or NULL.
static const char *source_name(const oar_op *op) {
  return op && op->source_info ? op->source_info->name : NULL;
}

// Whether an instruction before `index` comes from the model's op of this name.
static bool is_repeated(const oar_fused_body *body, size_t index, const char *name) {
  for (size_t i = 0; i < index; i++) {
    const char *earlier = source_name(body->code.items[i].op);
    if (earlier && strcmp(earlier, name) == 0) return true;
  }
  return false;
}

const char *oar_next_kernel_op_name(const oar_kernel *kernel, size_t *cursor) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (!body) {
    bool is_first_call = *cursor == 0;
    *cursor = 1;
    return is_first_call ? source_name(kernel->op) : NULL;
  }
  while (*cursor < body->code.count) {
    size_t index = (*cursor)++;
    const char *name = source_name(body->code.items[index].op);
    if (name && !is_repeated(body, index, name)) return name;
  }
  return NULL;
}

static oar_phrase loop_heading(const oar_loop_kernel *loop) {
  return oar_phrasef("%sloop of %s%" PRId64 " iteration%s", loop->reverse ? "reverse " : "",
                     loop->count || loop->stops_early ? "at most " : "", loop->length,
                     loop->length == 1 ? "" : "s");
}

// A scatter into a state may have a gather before it, which goes by the scatter's op.
static const char *role_in_scatter(const oar_kernel *kernel) {
  if (oar_kernel_scatters(kernel) && kernel->indexing.old_rows) return "undoable ";
  if (kernel->kind != OAR_KERNEL_GATHER || kernel->op->def->kind == OAR_KIND_GATHER) return "";
  return kernel->indexing.result ? "old rows for " : "index check for ";
}

// What a kernel does and on what shape.
static oar_phrase kernel_heading(const oar_kernel *kernel) {
  if (kernel->kind == OAR_KERNEL_LOOP) return loop_heading(&kernel->loop);
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (!body) {
    const oar_op *op = kernel->op;
    return oar_phrasef("%s%s %s", role_in_scatter(kernel), op->def->type,
                       oar_value_shape_phrase(op->outputs[0]).text);
  }
  if (kernel->kind == OAR_KERNEL_CONVOLUTION) {
    return oar_phrasef("convolution+fused %s", oar_value_shape_phrase(kernel->op->outputs[0]).text);
  }
  oar_phrase domain = oar_phrasef("[%" PRId64 ", %" PRId64 "]", body->rows, body->columns);
  if (kernel->kind == OAR_KERNEL_FUSED) return oar_phrasef("fused %s", domain.text);
  const char *label = oar_matmul_only_stores(&kernel->matmul) ? "matmul" : "matmul+fused";
  return oar_phrasef("%s %s with K = %" PRId64, label, domain.text, oar_matmul_k(&kernel->matmul));
}

oar_phrase oar_kernel_title(const oar_kernel *kernel) {
  if (kernel->kind == OAR_KERNEL_ALL_REDUCE) {
    size_t count = kernel->inputs.count;
    return oar_phrasef("all_reduce of %zu bytes: %zu tensor%s", kernel->all_reduce.bucket->bytes,
                       count, count == 1 ? "" : "s");
  }
  oar_phrase title = kernel_heading(kernel);
  const char *separator = ": ";
  size_t cursor = 0;
  const char *name = oar_next_kernel_op_name(kernel, &cursor);
  while (name) {
    title = oar_phrasef("%s%s%s", title.text, separator, name);
    separator = ", ";
    name = oar_next_kernel_op_name(kernel, &cursor);
  }
  return title;
}

// ---- Instructions -------------------------------------------------------------------------------

static void print_element(const oar_value *constant, int64_t index, oar_text *out) {
  oar_dtype dtype = constant->type.dtype;
  const void *data = oar_known_data(constant);
  if (oar_is_floating(dtype)) {
    oar_text_printf(out, "%s", oar_number(oar_load_float(dtype, data, index)).text);
  } else {
    oar_text_printf(out, "%" PRId64, oar_load_int(dtype, data, index));
  }
}

static void print_buffer(const printer *p, const oar_buffer *buffer) {
  bool is_outside = false;
  for (size_t i = 0; p->loop && i < p->loop->inputs.count; i++) {
    is_outside |= p->loop->inputs.items[i] == buffer;
  }
  if (is_outside && !buffer->value->name) oar_text_printf(p->out, "^");
  oar_print_value(buffer->value, p->out);
}

// Starts a line of a kernel's details.
static void start_line(const printer *p) { oar_text_printf(p->out, "%*s", p->indent + 4, ""); }

// Prints a space and then the operand. One that repeats a constant is shown as that number.
static void print_operand(const printer *p, const oar_operand *operand) {
  oar_text *out = p->out;
  const oar_buffer *buffer = operand->buffer;
  const oar_view *view = &operand->view;
  oar_text_printf(out, " ");
  if (buffer->role == OAR_BUFFER_CONSTANT && oar_view_is_uniform(view)) {
    print_element(buffer->value, view->offset, out);
    return;
  }
  print_buffer(p, buffer);
  if (view->offset) oar_text_printf(out, "+%" PRId64, view->offset);
  if (view->rank < 2) return;
  oar_text_printf(out, " %s by %s", oar_shape_phrase(view->shape, view->rank).text,
                  oar_shape_phrase(view->strides, view->rank).text);
}

// An instruction that computes goes by the type of its op, such as "add" or "sum".
static const char *mnemonic(const oar_instruction *instruction) {
  switch (instruction->opcode) {
    case OAR_DO_LOAD: return "load";
    case OAR_DO_STORE: return "store";
    case OAR_DO_BROADCAST_ROW: return "broadcast_row";
    case OAR_DO_MATMUL:
    case OAR_DO_ARANGE:
    case OAR_DO_RANDOM_BITS:
    case OAR_DO_MAP:
    case OAR_DO_CAST:
    case OAR_DO_REDUCE_ROW:
    case OAR_DO_CHECK:
    case OAR_DO_REDUCE_COLUMN: break;
  }
  return instruction->op->def->type;
}

static void print_instruction(const printer *p, const oar_kernel *kernel, size_t index) {
  oar_text *out = p->out;
  const oar_instruction *instruction = &oar_kernel_body(kernel)->code.items[index];
  oar_opcode opcode = instruction->opcode;
  start_line(p);
  if (oar_opcode_has_value(opcode)) {
    oar_text_printf(out, "r%zu: %s%s = ", index, oar_dtype_name(instruction->dtype),
                    instruction->per_row ? " per row" : "");
  }
  oar_text_printf(out, "%s", mnemonic(instruction));
  for (int i = 0; i < instruction->argument_count; i++) {
    oar_text_printf(out, " r%d", instruction->arguments[i]);
  }
  if (opcode == OAR_DO_MATMUL && kernel->kind == OAR_KERNEL_MATMUL) {
    print_operand(p, &kernel->matmul.left);
    print_operand(p, &kernel->matmul.right);
  }
  if (opcode == OAR_DO_STORE || opcode == OAR_DO_REDUCE_COLUMN) oar_text_printf(out, " to");
  if (instruction->operand.buffer) print_operand(p, &instruction->operand);
  oar_text_printf(out, "\n");
}

// ---- Kernels ------------------------------------------------------------------------------------

static void print_bucket(const printer *p, const oar_kernel *all_reduce) {
  oar_text *out = p->out;
  OAR_EACH (item, all_reduce->outputs) {
    const oar_buffer *sum = *item;
    start_line(p);
    oar_text_printf(out, "from byte %zu: ", sum->offset_in_storage);
    oar_print_value(sum->value, out);
    oar_text_printf(out, " %s\n", oar_value_shape_phrase(sum->value).text);
  }
}

// Prints a line that ties a buffer of a loop's body to one outside it.
static void print_binding(const printer *body, const char *verb, const oar_buffer *inner,
                          const char *preposition, const oar_buffer *outer) {
  oar_text_printf(body->out, "%*s%s ", body->indent, "", verb);
  oar_print_value(inner->value, body->out);
  oar_text_printf(body->out, " %s %s", preposition, outer->value->name ? "" : "^");
  oar_print_value(outer->value, body->out);
}

static void print_rows(const printer *body, const char *verb, const oar_buffer_list *rows,
                       const char *preposition) {
  OAR_EACH (row, *rows) {
    print_binding(body, verb, *row, preposition, oar_canonical_buffer(*row)->storage);
    oar_text_printf(body->out, "\n");
  }
}

static void print_waves(const printer *p, const oar_wave_list *waves);

static void print_loop(const printer *p, const oar_kernel *kernel) {
  const printer body = {.out = p->out, .indent = p->indent + 4, .loop = kernel};
  const oar_loop_kernel *loop = &kernel->loop;
  OAR_EACH (carry, loop->carries) {
    print_binding(&body, "carry", carry->current, "in", carry->last);
    oar_text_printf(p->out, ", next ");
    oar_print_value(carry->next->value, p->out);
    oar_text_printf(p->out, ", %s\n", carry->spare ? "double-buffered" : "in place");
  }
  print_rows(&body, "scan", &loop->scanned, "from");
  print_rows(&body, "stack", &loop->stacked, "into");
  print_waves(&body, &loop->waves);
}

static void print_kernel(const printer *p, const oar_kernel *kernel) {
  oar_text_printf(p->out, "%*s  %s\n", p->indent, "", oar_kernel_title(kernel).text);
  if (kernel->kind == OAR_KERNEL_ALL_REDUCE) print_bucket(p, kernel);
  if (kernel->kind == OAR_KERNEL_LOOP) print_loop(p, kernel);
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (!body) return;
  for (size_t i = 0; i < body->code.count; i++) print_instruction(p, kernel, i);
}

static void print_waves(const printer *p, const oar_wave_list *waves) {
  OAR_EACH (wave, *waves) {
    oar_text_printf(p->out, "%*swave %zu\n", p->indent, "", wave->index + 1);
    for (size_t i = 0; i < wave->count; i++) print_kernel(p, &wave->kernels[i]);
  }
}

void oar_print_kernel(const oar_kernel *kernel, oar_text *out) {
  print_kernel(&(printer){.out = out}, kernel);
}

void oar_print_waves(const oar_schedule *schedule, oar_text *out) {
  print_waves(&(printer){.out = out}, &schedule->waves);
}
