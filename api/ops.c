// Describes the registry's public op types: as text for a terminal, as the Markdown page
// docs/ops.md, or as JSON for bindings.
#include <stdlib.h>

#include "api/ops_json.h"
#include "base/suggest.h"
#include "framework/ir/attribute.h"
#include "ops/registry.h"

enum { LINE_WIDTH = 100 };

// ---- Phrases that text and Markdown share -------------------------------------------------------

static void write_ports(const oar_port *ports, oar_text *out) {
  for (size_t i = 0; i < oar_port_count(ports); i++) {
    oar_port_use use = ports[i].use;
    bool is_optional = use == OAR_PORT_OPTIONAL || use == OAR_PORT_ATTRIBUTE;
    oar_text_printf(out, is_optional ? "%s[%s]" : "%s%s", i ? ", " : "", ports[i].name);
    if (use == OAR_PORT_VARIADIC) oar_text_printf(out, "...");
  }
}

// Writes a signature such as "dropout(x, [p], [seed]) -> result, [mask]".
static void write_signature(const oar_op_def *def, oar_text *out) {
  oar_text_printf(out, "%s(", def->type);
  write_ports(def->inputs, out);
  oar_text_printf(out, ")%s", oar_port_count(def->outputs) ? " -> " : "");
  write_ports(def->outputs, out);
}

static void write_dtypes(unsigned dtypes, oar_text *out) {
  static const struct {
    unsigned dtypes;
    const char *name;
  } groups[] = {{OAR_ANY, "any type"}, {OAR_FLOATING, "floating"}, {OAR_INTEGER, "integer"}};
  const char *separator = "";
  for (size_t i = 0; i < OAR_COUNT(groups); i++) {
    if ((dtypes & groups[i].dtypes) != groups[i].dtypes) continue;
    oar_text_printf(out, "%s%s", separator, groups[i].name);
    dtypes &= ~groups[i].dtypes;
    separator = " or ";
  }
  for (oar_dtype dtype = 0; dtypes >> dtype; dtype++) {
    if (!(dtypes >> dtype & 1)) continue;
    oar_text_printf(out, "%s%s", separator, oar_dtype_name(dtype));
    separator = " or ";
  }
}

// Here and below, `quote` goes around each name and value: a backtick for Markdown, or else
// nothing.
static void write_input(const oar_port *port, const char *quote, oar_text *out) {
  oar_text_printf(out, "%s%s%s (input, ", quote, port->name, quote);
  write_dtypes(port->dtypes, out);
  oar_text_printf(out, ")%s", port->use == OAR_PORT_ATTRIBUTE ? ": Overrides the attribute." : "");
}

static void write_attribute(const oar_attribute_def *def, const char *quote, oar_text *out) {
  oar_text_printf(out, "%s%s%s (%s, ", quote, def->value.name, quote,
                  oar_attribute_type_name(def->value.type));
  if (def->use == OAR_DEFAULTED) {
    oar_text_printf(out, "default %s", quote);
    oar_attribute_print(&def->value, out);
    oar_text_printf(out, "%s)", quote);
  } else {
    oar_text_printf(out, "%s)", def->use == OAR_REQUIRED ? "required" : "optional");
  }
  if (def->summary && *def->summary) oar_text_printf(out, ": %s", def->summary);
  for (const char *const *choice = def->choices; choice && *choice; choice++) {
    bool is_last = !choice[1];
    const char *before = is_last ? " or " : ", ";
    if (choice == def->choices) before = " One of ";
    oar_text_printf(out, "%s%s%s%s%s", before, quote, *choice, quote, is_last ? "." : "");
  }
}

// Appends `paragraph` to `out`, wrapped into lines, and empties it. The first line starts with
// `lead`, and the others are indented to match.
static void wrap_paragraph(oar_text *paragraph, const char *lead, oar_text *out) {
  size_t indent = strlen(lead), column = indent;
  oar_text_printf(out, "%s", lead);
  for (const char *word = paragraph->data; word && *word; word += strspn(word, " ")) {
    size_t length = strcspn(word, " ");
    // At the start of a line, Markdown would take a sign or a number for a list or a quotation.
    bool may_start_line = !strchr("-+*>#=0123456789", *word);
    if (column > indent && column + 1 + length > LINE_WIDTH && may_start_line) {
      oar_text_printf(out, "\n%*s", (int)indent, "");
      column = indent;
    }
    const char *space = column > indent ? " " : "";
    oar_text_printf(out, "%s%.*s", space, (int)length, word);
    column += strlen(space) + length;
    word += length;
  }
  oar_text_printf(out, "\n");
  out->failed |= paragraph->failed;
  oar_text_free(paragraph);
}

// ---- One op in full -----------------------------------------------------------------------------

// Formulas such as "a * b" and "x@grad" must not become Markdown's emphasis or HTML.
static void write_prose(const char *prose, bool is_markdown, oar_text *out) {
  for (const char *at = prose; *at; at++) {
    bool stands_alone = at > prose && at[-1] == ' ' && at[1] == ' ';
    if (is_markdown && strchr("*<", *at) && !stands_alone) oar_text_printf(out, "\\");
    oar_text_append(out, at, 1);
  }
}

static void write_op(const oar_op_def *def, bool is_markdown, oar_text *out) {
  const char *quote = is_markdown ? "`" : "";
  if (is_markdown) oar_text_printf(out, "\n## %s\n\n", def->type);
  oar_text_printf(out, "%s", quote);
  write_signature(def, out);
  oar_text_printf(out, "%s\n\n", quote);

  oar_text paragraph = {0};
  write_prose(def->summary, is_markdown, &paragraph);
  if (def->no_gradient) oar_text_printf(&paragraph, " No gradient: %s.", def->no_gradient);
  wrap_paragraph(&paragraph, "", out);
  if (oar_port_count(def->inputs) || oar_attribute_count(def)) oar_text_printf(out, "\n");
  for (size_t i = 0; i < oar_port_count(def->inputs); i++) {
    write_input(&def->inputs[i], quote, &paragraph);
    wrap_paragraph(&paragraph, "- ", out);
  }
  for (size_t i = 0; i < oar_attribute_count(def); i++) {
    write_attribute(&def->attributes[i], quote, &paragraph);
    wrap_paragraph(&paragraph, "- ", out);
  }
}

// ---- All ops ------------------------------------------------------------------------------------

// Writes a line for each op: its type, and the first sentence of its summary.
static void write_listing(const oar_op_def *const *defs, size_t count, oar_text *out) {
  size_t widest = 0;
  for (size_t i = 0; i < count; i++) {
    if (strlen(defs[i]->type) > widest) widest = strlen(defs[i]->type);
  }
  for (size_t i = 0; i < count; i++) {
    const char *summary = defs[i]->summary, *stop = strstr(summary, ". ");
    oar_text sentence = {0};
    oar_text_append(&sentence, summary, stop ? (size_t)(stop + 1 - summary) : strlen(summary));
    wrap_paragraph(&sentence, oar_phrasef("%-*s  ", (int)widest, defs[i]->type).text, out);
  }
}

static void write_page(const oar_op_def *const *defs, size_t count, oar_text *out) {
  oar_text_printf(
      out,
      "# Ops\n\n"
      "`oarlock ops --markdown` writes this page from the op registry, and `oarlock ops TYPE` "
      "prints one\nentry. In a signature, `[x]` may be left out and `x...` is one or more. The "
      "inputs of an\nelementwise op have one element type, and broadcast as in NumPy. NAME stands "
      "for an op's name,\n"
      "which starts the names of the parameters that a layer creates.\n\n");
  oar_text index = {0};
  for (size_t i = 0; i < count; i++) {
    oar_text_printf(&index, "[%s](#%s)%s", defs[i]->type, defs[i]->type, i + 1 < count ? ", " : "");
  }
  wrap_paragraph(&index, "", out);
  for (size_t i = 0; i < count; i++) write_op(defs[i], true, out);
}

static int by_type(const void *a, const void *b) {
  return strcmp((*(const oar_op_def *const *)a)->type, (*(const oar_op_def *const *)b)->type);
}

static oar_error *describe(const char *type, oar_ops_style style, oar_arena *arena, oar_text *out) {
  OAR_LIST(const oar_op_def *) defs = {0};
  oar_suggestion suggestion = {.name = type};
  const oar_op_def *def;
  for (size_t i = 0; (def = oar_ops.at(i)); i++) {
    if (!oar_is_public(def)) continue;
    if (oar_ops.find(def->type) != def) continue;  // A user's type of this name hides it.
    if (type && strcmp(def->type, type) != 0) {
      oar_suggestion_consider(&suggestion, def->type);
    } else if (!OAR_PUSH(arena, defs, def)) {
      return oar_out_of_memory();
    }
  }
  if (!defs.count && type && oar_ops.find(type)) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "\"%s\" is not a public op type: Oarlock makes it for its own use", type);
  }
  if (!defs.count) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "unknown op type \"%s\"%s", type,
                      oar_suggestion_phrase(&suggestion).text);
  }
  qsort(defs.items, defs.count, sizeof(oar_op_def *), by_type);
  if (style == OAR_OPS_JSON) {
    oar_ops_write_json(defs.items, defs.count, out);
  } else if (type) {
    write_op(defs.items[0], style == OAR_OPS_MARKDOWN, out);
  } else if (style == OAR_OPS_MARKDOWN) {
    write_page(defs.items, defs.count, out);
  } else {
    write_listing(defs.items, defs.count, out);
  }
  return NULL;
}

oar_error *oar_ops_describe(const char *type, oar_ops_style style, char **text) {
  *text = NULL;
  if (style != OAR_OPS_TEXT && style != OAR_OPS_MARKDOWN && style != OAR_OPS_JSON) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "%d is not a style of description", style);
  }
  oar_arena arena = {0};
  oar_text out = {0};
  oar_error *error = describe(type, style, &arena, &out);
  oar_arena_free(&arena);
  return error ? error : oar_text_finish(&out, text);
}
