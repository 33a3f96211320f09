// A differential test of Oarlock's parser and printer against the real protoc.
#include <math.h>

#include "base/utf8.h"
#include "proto/document.h"
#include "proto/fields.h"
#include "tests/base/process.h"

static testing_outcome protoc(const char *mode, const void *input, size_t size) {
  testing_path in = testing_write("input", input, size);
  return testing_finish(
      testing_start(ARGUMENTS("protoc", mode, "proto/program.proto"), in.text, NULL));
}

static testing_outcome encode(const char *text) {
  return protoc("--encode=oarlock.Program", text, strlen(text));
}

static oar_error *convert(const void *data, size_t size, oar_format from, oar_format to,
                          oar_text *out) {
  oar_document document;
  oar_error *error = oar_document_parse(data, size, from, "model", &document);
  if (!error) oar_document_write(document.program, to, out);
  oar_document_free(&document);
  return error;
}

static void assert_same_bytes(const oar_text *ours, testing_outcome theirs, const char *text) {
  if (theirs.status) fail_msg("protoc refuses %s\n%s", text, theirs.err);
  if (ours->size != theirs.out_size || memcmp(ours->data, theirs.out, ours->size) != 0) {
    fail_msg("protoc finds another meaning in %s", text);
  }
}

// ---- Spellings ----------------------------------------------------------------------------------

// Checks that Oarlock and protoc both refuse the text, or both encode it as the same bytes. Returns
// whether the text is valid.
static bool assert_verdicts_agree(const char *text) {
  oar_text ours = {0};
  oar_error *error = convert(text, strlen(text), OAR_FORMAT_TEXT, OAR_FORMAT_BINARY, &ours);
  testing_outcome theirs = encode(text);
  if (!error) assert_same_bytes(&ours, theirs, text);
  if (error && !theirs.status) fail_msg("protoc accepts %s\n%s", text, oar_error_message(error));
  oar_text_free(&ours);
  oar_error_free(error);
  return !error;
}

// Checks that each spelling is `valid` or not, when it stands between `before` and `after`. The
// spellings are separated by '|'.
static void assert_each(bool valid, const char *before, const char *spellings, const char *after) {
  for (const char *at = spellings, *end = at; *end; at = end + 1) {
    end = strchrnul(at, '|');
    oar_phrase text = oar_phrasef("%s%.*s%s", before, (int)(end - at), at, after);
    if (assert_verdicts_agree(text.text) != valid) fail_msg("both misjudge %s", text.text);
  }
}

TEST(structure_is_read_as_protoc_reads_it) {
  assert_each(true, "",
              "| |#|# a\n|# caf\xe9 {\"\n|op{}|op<>|op:{}|op : <>|op{}op{}|op{},op{};|op[]|op:[]|"
              "op[{},<>]|op:[{type:'a'},{attr[{i:1},{}]}];|op{}name:'a'op{type:'b'}|output:[]|"
              "output:'a' output:['b','c'] output:'d'|\t\v\f\r\nname#c\n:#c\n'a'#c|training{}|"
              "op<attr{i:1;},>|input{shape:1 shape:[2,3],shape:[]shape:-4}|format_version:1",
              "");
  assert_each(
      false, "",
      "op|op{|op{>|op<}|}|op{}}|op{},,|op{};,|,|;|op[{},]|op[,]|op[{};{}]|op[{}{}]|op[|"
      "op::{}|op:1|op{,}|name'a'|name{}|name:|name:['a']|name:[]|output['a']|training[{}]|"
      "output:['a',]|output:[['a']]|name:'a' name:'a'|training{}training{}|Name:'a'|1:'a'|"
      "'name':'a'|name='a'|[a.b]:1|// c|/* c */|{}|op{repeat:0 repeat:0}|\1|\xc3\xa9|"
      "training{optimizer{name:'optimizer' name:'b'}}|input{shape:[1 2]}|op{repeat:1name:''}",
      "");
}

TEST(integers_are_read_as_protoc_reads_them) {
  assert_each(true, "op { attr { i: ",
              "0|-0|00|7|-7|- 7|-#c\n7|017|-017|0x1f|0X1F|-0xAb|0x00000000000000000001|"
              "9223372036854775807|-9223372036854775808|0x7fffffffffffffff|-0x8000000000000000",
              "}}");
  assert_each(false, "op { attr { i: ",
              "|-|--1|+1|08|0x|0xg|0b1|1.0|1.|1e3|1f|1L|1_000|'1'|true|inf|9223372036854775808|"
              "-9223372036854775809|0xffffffffffffffff|99999999999999999999999|0x1.8|01.5",
              "}}");
  assert_each(true, "op { repeat: ", "2147483647|-2147483648|-0x80000000|017777777777", "}");
  assert_each(false, "op { repeat: ", "2147483648|-2147483649|0x80000000|4294967296", "}");
  assert_each(true, "op { site: ", "0|2147483648|4294967295|0xffffffff", "}");
  assert_each(false, "op { site: ", "-1|4294967296", "}");
  assert_each(true, "training { seed: ", "0|18446744073709551615|0xffffffffffffffff", "}");
  assert_each(false, "training { seed: ", "-1|-0|18446744073709551616|0x10000000000000000", "}");
}

TEST(floats_are_read_as_protoc_reads_them) {
  assert_each(true, "op { attr { f: ",
              "0|-0|1|1.|.5|-.5|- 1.5|0.1|0.1f|1f|1F|0f|1.f|.5f|1e3|1E+3|1e-3f|1.e2|0e0|1e007|"
              "1e999|-1e999|1e-999|5e-324|2.4703282292062328e-324|1.7976931348623157e308|"
              "9007199254740993|18446744073709551615|123456789012345678901234567890|inf|-inf|INF|"
              "Infinity|- infinity|nan|NaN|-nan|0.1000000000000000055511151231257827021181583",
              "}}");
  assert_each(false, "op { attr { f: ",
              ".|.e1|1e|1e+|1.2.3|1..|1e1.5|1ff|1d|1.5x|+1.5|0x10|0x1p3|010|00.5|inff|infin|nan(1)|"
              "'1.5'|true|0,5|1 .5|e5",
              "}}");
}

TEST(bools_and_enums_are_read_as_protoc_reads_them) {
  assert_each(true, "op { reuse: ", "true|True|t|1|0x1|01|false|False|f|0|00|0x0", "}");
  assert_each(false, "op { reuse: ", "TRUE|T|F|yes|2|-0|-1|1.0|'true'", "}");
  assert_each(true, "input { dtype: ", "FLOAT32|BOOL|1|8|0x6|010", "}");
  assert_each(false, "input { dtype: ", "float32|'BOOL'|0|9|-1|-BOOL|1.0|4294967297|ADAM", "}");
}

TEST(strings_are_read_as_protoc_reads_them) {
  assert_each(true, "name: ",
              "''|\"\"|'a'|'\"'|\"'\"|'a''b'|'a' \"b\" #c\n 'c'|'#'|'\t\1\x7f'|'\xe2\x82\xac'|"
              "'\\a\\b\\f\\n\\r\\t\\v\\?\\\\\\'\\\"'|'\\1'|'\\18'|'\\101'|'\\1011'|'\\501'|'\\x9'|"
              "'\\x41'|'\\x414'|'\\x4g'|'\\303\\251'|'\\xc3' '\\xa9'|'\\u0041'|'\\u00e9f'|"
              "'\\u20AC'|'\\uffff'|'\\ud83d\\ude00'|'\\U0001f600'|'\\U0010ffff'|'\\U00000041'|"
              "'\\U0000d83d\\ude00'|'a\rb'\n",
              "");
  assert_each(false, "name: ",
              "a|1|'a|'a\"|'a\nb'|'a\\\nb'|'a\\|'\\'|'\\e'|'\\8'|'\\x'|'\\xg'|'\\X41'|'\\u41'|"
              "'\\U0041'|'\\U00200000'|'a','b'|'a'+'b'|`a`",
              "");
}

// ---- Generated programs -------------------------------------------------------------------------

typedef struct {
  oar_arena arena;
  uint64_t state;
} generator;

static char *random_string(generator *g) {
  static const int64_t limits[] = {0x7f, 0x7f, 0x7f, 0xff, 0xd7ff, 0x10ffff};
  oar_text text = {0};
  oar_text_append(&text, "", 0);
  for (int64_t length = testing_below(&g->state, 12); length > 0; length--) {
    int64_t code = 1 + testing_below(&g->state, limits[testing_below(&g->state, 6)]);
    if (code < 0xd800 || code > 0xdfff) oar_utf8_append(&text, (uint32_t)code);
  }
  char *string = oar_arena_string(&g->arena, text.data);
  oar_text_free(&text);
  return string;
}

static double random_double(generator *g) {
  static const double specials[] = {0.0, -0.0, 1, 0.1, 1e21, 5e-324, INFINITY, -INFINITY, NAN};
  int64_t choice = testing_below(&g->state, 2 * OAR_COUNT(specials));
  if (choice < (int64_t)OAR_COUNT(specials)) return specials[choice];
  oar_field_value value = {.uint64 = testing_random(&g->state)};
  return isnan(value.number) ? NAN : value.number;
}

static ProtobufCMessage *random_message(generator *g, const ProtobufCMessageDescriptor *type);

static oar_field_value random_value(generator *g, const ProtobufCFieldDescriptor *field) {
  int64_t bits = (int64_t)testing_random(&g->state);
  bits >>= testing_below(&g->state, 64);
  switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
      return (oar_field_value){.message = random_message(g, field->descriptor)};
    case PROTOBUF_C_TYPE_STRING: return (oar_field_value){.string = random_string(g)};
    case PROTOBUF_C_TYPE_DOUBLE: return (oar_field_value){.number = random_double(g)};
    case PROTOBUF_C_TYPE_BOOL: return (oar_field_value){.flag = bits < 0};
    case PROTOBUF_C_TYPE_INT32: return (oar_field_value){.int32 = (int32_t)bits};
    case PROTOBUF_C_TYPE_ENUM: {
      const ProtobufCEnumDescriptor *type = field->descriptor;
      return (oar_field_value){.int32 = type->values[(uint64_t)bits % type->n_values].value};
    }
    default: return (oar_field_value){.int64 = bits};
  }
}

static ProtobufCMessage *random_message(generator *g, const ProtobufCMessageDescriptor *type) {
  ProtobufCMessage *message = oar_message_create(&g->arena, type);
  for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields;
       field++) {
    int64_t most = field->type == PROTOBUF_C_TYPE_MESSAGE ? 3 : 18;
    int64_t count = testing_below(&g->state, 1 + (oar_field_is_repeated(field) ? most : 1));
    for (; count > 0; count--) {
      assert_true(oar_field_add(&g->arena, message, field, random_value(g, field)));
    }
  }
  return message;
}

static void assert_converts_to(const void *data, size_t size, oar_format from, oar_format to,
                               const oar_text *expected) {
  oar_text actual = {0};
  assert_ok(convert(data, size, from, to, &actual));
  assert_int_equal(actual.size, expected->size);
  assert_memory_equal(actual.data, expected->data, actual.size);
  oar_text_free(&actual);
}

TEST(generated_programs_mean_the_same_to_protoc) {
  for (uint64_t seed = 0; seed < 100; seed++) {
    generator g = {.state = seed};
    Oarlock__Program *program =
        (Oarlock__Program *)random_message(&g, &oarlock__program__descriptor);
    program->format_version = 1;
    oar_text text = {0}, binary = {0};
    oar_document_write(program, OAR_FORMAT_TEXT, &text);
    oar_document_write(program, OAR_FORMAT_BINARY, &binary);

    assert_same_bytes(&binary, encode(text.data), text.data);
    testing_outcome decoded = protoc("--decode=oarlock.Program", binary.data, binary.size);
    assert_int_equal(decoded.status, 0);
    assert_converts_to(decoded.out, decoded.out_size, OAR_FORMAT_TEXT, OAR_FORMAT_BINARY, &binary);
    assert_converts_to(text.data, text.size, OAR_FORMAT_TEXT, OAR_FORMAT_BINARY, &binary);
    assert_converts_to(binary.data, binary.size, OAR_FORMAT_BINARY, OAR_FORMAT_TEXT, &text);

    oar_text_free(&text);
    oar_text_free(&binary);
    oar_arena_free(&g.arena);
  }
}

TEST(random_edits_get_the_verdict_of_protoc) {
  static const char original[] =
      "input { dtype: INT64 shape: [-1, 0x1c] } # c\n"
      "op < input: ['a' \"b\"], attr: { f: -1.5e3f; b: t floats: [.5, inf] } >";
  static const char alphabet[] = "{}<>[]:,;-.'\"# \n01ef";
  uint64_t state = 1;
  int valid = 0;
  for (int i = 0; i < 400; i++) {
    oar_phrase text = oar_phrasef("%s", original);
    text.text[testing_below(&state, sizeof original - 1)] =
        alphabet[testing_below(&state, sizeof alphabet - 1)];
    if (assert_verdicts_agree(text.text)) valid++;
  }
  assert_in_range(valid, 20, 380);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(structure_is_read_as_protoc_reads_it),
      cmocka_unit_test(integers_are_read_as_protoc_reads_them),
      cmocka_unit_test(floats_are_read_as_protoc_reads_them),
      cmocka_unit_test(bools_and_enums_are_read_as_protoc_reads_them),
      cmocka_unit_test(strings_are_read_as_protoc_reads_them),
      cmocka_unit_test(generated_programs_mean_the_same_to_protoc),
      cmocka_unit_test(random_edits_get_the_verdict_of_protoc),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
