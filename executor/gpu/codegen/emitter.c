#include "executor/gpu/codegen/emitter.h"

#include <stdlib.h>

#include "ops/primitive/map.h"
#include "passes/print/kernel_listing.h"

// prelude.cu, the headers that kernels share with the host, and skeletons.cu.
extern const char oar_gpu_kernel_library[];

// ---- Text ---------------------------------------------------------------------------------------

const char *oar_gpu_format(oar_gpu_emitter *w, const char *format, ...) {
  oar_text text = {0};
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(&text, format, arguments);
  va_end(arguments);
  w->scraps.failed |= text.failed;
  const char *code = oar_arena_string(&w->scraps, text.data);
  oar_text_free(&text);
  return code ? code : "";
}

void oar_gpu_emit_line(oar_gpu_emitter *w, const char *format, ...) {
  oar_text *code = &w->draft->code;
  w->depth -= format[0] == '}';
  oar_text_printf(code, "%*s", 2 * w->depth + 2, "");
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(code, format, arguments);
  va_end(arguments);
  oar_text_printf(code, "\n");
  w->depth += format[strlen(format) - 1] == '{';
}

const char *oar_gpu_type_name(oar_dtype dtype) {
  switch (dtype) {
    case OAR_FLOAT32: return "float";
    case OAR_FLOAT64: return "double";
    case OAR_INT32: return "int32_t";
    case OAR_INT64: return "int64_t";
    default: return oar_is_half(dtype) ? "uint16_t" : "uint8_t";
  }
}

static const char *integer_range(oar_dtype dtype) {
  if (dtype == OAR_UINT8) return "0, 0xff";
  if (dtype == OAR_INT32) return "-0x7fffffff - 1, 0x7fffffff";
  return "-0x7fffffffffffffff - 1, 0x7fffffffffffffff";
}

const char *oar_gpu_cast_expression(oar_gpu_emitter *w, const char *value, oar_dtype from,
                                    oar_dtype to) {
  if (oar_is_half(from)) value = oar_gpu_format(w, "oar_from_%s(%s)", oar_dtype_name(from), value);
  if (oar_is_half(to)) return oar_gpu_format(w, "oar_to_%s(%s)", oar_dtype_name(to), value);
  if (to == OAR_BOOL) return oar_gpu_format(w, "%s != 0", value);
  if (oar_is_floating(from) && !oar_is_floating(to)) {
    value = oar_gpu_format(w, "oar_truncate(%s, %s)", value, integer_range(to));
  }
  return oar_gpu_format(w, "(%s)%s", oar_gpu_type_name(to), value);
}

const char *oar_gpu_map_function(oar_gpu_emitter *w, oar_map map, oar_dtype dtype) {
#define NAME(name, arity, expression) \
  case OAR_MAP_##name: return oar_gpu_format(w, "%s_" #name, family);
  const char *family = "any";
  switch (map) {
    OAR_COMPARISONS(NAME)
    OAR_SELECTIONS(NAME)
    default: break;
  }
  if (oar_is_floating(dtype)) {
    family = "floating";
    switch (map) {
      OAR_FLOATING_MAPS(NAME)
      default: return "";
    }
  }
  family = "integer";
  switch (map) {
    OAR_INTEGER_MAPS(NAME)
    OAR_PHILOX_MAPS(NAME)
    default: return "";
  }
#undef NAME
}

// ---- Launches -----------------------------------------------------------------------------------

void oar_gpu_refuse_kernel(oar_gpu_emitter *w, const char *excess) {
  if (w->error) return;
  w->error = oar_errorf(OAR_ERROR_PROGRAM, "%s has %s for a GPU",
                        w->kernel ? oar_kernel_title(w->kernel).text : "the step", excess);
}

static void note_kernel(oar_gpu_emitter *w, oar_gpu_launch *launch) {
  size_t count = launch->kernels.count;
  if (count && launch->kernels.items[count - 1] == w->kernel) return;
  (void)OAR_PUSH(&w->script->arena, launch->kernels, w->kernel);
}

void oar_gpu_add_launch(oar_gpu_emitter *w, oar_gpu_launch launch) {
  launch.wave = w->wave;
  launch.is_aside = w->is_aside;
  launch.rejoins = w->rejoins;
  w->rejoins = false;
  if (!launch.kernels.count) note_kernel(w, &launch);
  (void)OAR_PUSH(&w->script->arena, w->script->launches, launch);
}

// All of a kernel but its name. Buffers are known by their place, so like layers get like code.
static const char *definition_of(oar_gpu_emitter *w, const oar_generated_model *draft) {
  oar_text parameters = {0};
  oar_text_printf(&parameters, "oar_status_block *ledger");
  for (size_t i = 0; i < draft->launch.arguments.count; i++) {
    oar_gpu_parameter use = draft->uses[i];
    oar_text_printf(&parameters,
                    use.written ? ",\n    %s *p%zu" : ",\n    const %s *__restrict__ p%zu",
                    oar_gpu_type_name(use.dtype), i);
  }
  w->scraps.failed |= parameters.failed || draft->code.failed;
  const char *definition =
      w->scraps.failed ? "" : oar_gpu_format(w, "(%s) {\n%s}\n", parameters.data, draft->code.data);
  oar_text_free(&parameters);
  return definition;
}

static void flush(oar_gpu_emitter *w, oar_generated_model *draft) {
  if (!draft->launch.blocks) return;
  oar_gpu_launch_list *script = w->script;
  const char *definition = definition_of(w, draft);
  const char *name = oar_hash_table_get(&w->names_by_code, definition);
  if (!name) {
    name = oar_arena_printf(&script->arena, "kernel_%zu", w->names_by_code.count + 1);
    if (!script->source.size) oar_text_printf(&script->source, "%s", oar_gpu_kernel_library);
    if (name) oar_text_printf(&script->source, "\nKERNEL %s%s", name, definition);
    if (name) oar_hash_table_put(&w->scraps, &w->names_by_code, definition, name);
  }
  draft->launch.name = name;
  oar_gpu_add_launch(w, draft->launch);
  oar_text_free(&draft->code);
  draft->launch = (oar_gpu_launch){0};
}

void oar_gpu_finish_kernels(oar_gpu_emitter *w) {
  for (int stage = 0; stage < OAR_GPU_PHASE_COUNT; stage++) flush(w, &w->drafts[stage]);
}

oar_buffer *oar_gpu_add_scratch(oar_gpu_emitter *w, int64_t count, oar_dtype dtype) {
  oar_gpu_launch_list *script = w->script;
  oar_buffer *buffer = OAR_NEW(&script->arena, oar_buffer, 1);
  if (!buffer || !OAR_PUSH(&script->arena, script->buffers, buffer)) return NULL;
  *buffer = (oar_buffer){OAR_BUFFER_TEMPORARY, .bytes = (size_t)count * oar_dtype_size(dtype),
                         .id = script->buffers.count - 1, .offset = w->next_offset};
  w->next_offset += (size_t)oar_round_up((int64_t)buffer->bytes, OAR_BUFFER_ALIGNMENT);
  if (w->next_offset > script->arena_bytes) script->arena_bytes = w->next_offset;
  return buffer;
}

size_t oar_gpu_fault_index(const oar_gpu_emitter *w, const oar_op *op) {
  size_t site = w->first_site;
  while (site < w->script->sites.count && w->script->sites.items[site] != op) site++;
  return site;
}

// ---- Parts --------------------------------------------------------------------------------------

void oar_gpu_begin_subkernel(oar_gpu_emitter *w, oar_gpu_subkernel part) {
  w->draft = &w->drafts[part.stage];
  oar_gpu_launch *launch = &w->draft->launch;
  if (part.blocks > INT32_MAX || part.extent > (int64_t)1 << OAR_FAULT_POSITION_BITS) {
    oar_gpu_refuse_kernel(w, "too many elements");
    part.blocks = 1;
  }
  if (launch->arguments.count + part.buffer_count > OAR_GPU_MAX_KERNEL_BUFFERS ||
      launch->blocks + part.blocks > INT32_MAX) {
    oar_gpu_finish_kernels(w);
  }
  note_kernel(w, launch);
  oar_gpu_emit_line(w, "if (uint32_t block = blockIdx.x - %" PRId64 "; block < %" PRId64 ") {",
                    launch->blocks, part.blocks);
  launch->blocks += part.blocks;
  if (w->kernel && oar_kernel_commits(w->kernel))
    oar_gpu_emit_line(w, "if (oar_status_has_fault(ledger)) return;");
  oar_gpu_emit_line(w, "typedef uint%d_t I;", part.extent > INT32_MAX ? 64 : 32);
  oar_gpu_emit_line(w, "constexpr int V = %d;", part.lanes);
}

void oar_gpu_begin_flat_subkernel(oar_gpu_emitter *w, oar_gpu_subkernel part, int64_t begin,
                                  int64_t end) {
  part.blocks = oar_ceil_div((end - begin) / part.lanes, OAR_GPU_BLOCK_THREADS);
  oar_gpu_begin_subkernel(w, part);
  oar_gpu_emit_line(w, "const flat_team<I, V, %" PRId64 ", %" PRId64 "> team(block);", begin, end);
}

void oar_gpu_end_subkernel(oar_gpu_emitter *w) {
  oar_gpu_emit_line(w, "return;");
  oar_gpu_emit_line(w, "}");
}

static const char *pointer_to(oar_gpu_emitter *w, const oar_buffer *buffer, oar_gpu_parameter use) {
  oar_generated_model *draft = w->draft;
  size_t place = 0, count = draft->launch.arguments.count;
  while (place < count && draft->launch.arguments.items[place] != buffer) place++;
  if (place == OAR_GPU_MAX_KERNEL_BUFFERS) {
    oar_gpu_refuse_kernel(w, "too many operands");
    return "";
  }
  if (place == count) {
    (void)OAR_PUSH(&w->script->arena, draft->launch.arguments, buffer);
    draft->uses[place] = use;
  }
  draft->uses[place].written |= use.written;
  return oar_gpu_format(w, "p%zu", place);
}

const char *oar_gpu_input_pointer(oar_gpu_emitter *w, const oar_buffer *buffer, oar_dtype dtype) {
  return pointer_to(w, buffer, (oar_gpu_parameter){dtype, false});
}

const char *oar_gpu_output_pointer(oar_gpu_emitter *w, const oar_buffer *buffer, oar_dtype dtype) {
  return pointer_to(w, buffer, (oar_gpu_parameter){dtype, true});
}
