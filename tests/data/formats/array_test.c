// Reads and writes .npy and IDX files, plain and compressed, through oar_array_load() and
// oar_array_save(). Damaged and changing files must be refused.
#include <math.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "data/reader.h"
#include "framework/ir/tensor.h"
#include "tests/trainer/fixtures.h"

#define BYTES(literal) literal, sizeof(literal) - 1
#define FILE_OF(literal) testing_write("data", BYTES(literal))

static testing_path npy(int version, const char *header, const void *elements, size_t size) {
  oar_text bytes = {0};
  oar_text_printf(&bytes, "\x93NUMPY%c%c", version, 0);
  oar_text_append(&bytes, &(uint32_t){(uint32_t)strlen(header)}, version == 1 ? 2 : 4);
  oar_text_printf(&bytes, "%s", header);
  oar_text_append(&bytes, elements, size);
  testing_path path = testing_write("data", bytes.data, bytes.size);
  oar_text_free(&bytes);
  return path;
}

static testing_path npy_of(const char *type, const char *shape, const void *elements, size_t size) {
  return npy(
      1, oar_phrasef("{'descr': %s, 'fortran_order': False, 'shape': %s, }\n", type, shape).text,
      elements, size);
}

static testing_path compressed(testing_path plain) {
  oar_text bytes = testing_read(plain.text);
  testing_path path = testing_scratch("data.gz");
  gzFile file = gzopen(path.text, "wb");
  assert_int_equal(gzfwrite(bytes.data, 1, bytes.size, file), bytes.size);
  assert_int_equal(gzclose(file), Z_OK);
  oar_text_free(&bytes);
  return path;
}

// `expected` reads like "int32 [2] -1 7".
static void assert_loads_as(testing_path path, oar_dtype dtype, const char *expected) {
  oar_array *array;
  assert_ok(oar_array_load(path.text, dtype, &array));
  oar_feed view;
  oar_array_view(array, "name", &view);
  oar_phrase actual = oar_phrasef("%s %s", oar_dtype_name(view.dtype),
                                  oar_shape_phrase(view.shape, view.rank).text);
  for (int64_t i = 0; i < oar_product(view.shape, view.rank); i++) {
    double number = oar_load_float(view.dtype, view.data, i);
    actual = oar_phrasef("%s %s", actual.text, oar_number(number).text);
  }
  oar_array_free(array);
  assert_string_equal(actual.text, expected);
}

static void assert_holds(testing_path path, const char *expected) {
  assert_loads_as(path, OAR_ANY_DTYPE, expected);
  assert_loads_as(compressed(path), OAR_ANY_DTYPE, expected);
}

static oar_error *load_as(testing_path path, oar_dtype dtype) {
  oar_array *array;
  oar_error *error = oar_array_load(path.text, dtype, &array);
  oar_array_free(array);
  return error;
}

static oar_error *load(testing_path path) { return load_as(path, OAR_ANY_DTYPE); }

TEST(idx_of_every_type_is_read) {
  assert_holds(FILE_OF("\0\0\x08\2\0\0\0\1\0\0\0\2\xff\7"), "uint8 [1, 2] 255 7");
  assert_holds(FILE_OF("\0\0\x09\1\0\0\0\2\xff\7"), "int32 [2] -1 7");
  assert_holds(FILE_OF("\0\0\x0b\1\0\0\0\2\x80\0\1\2"), "int32 [2] -32768 258");
  assert_holds(FILE_OF("\0\0\x0c\1\0\0\0\1\xff\xff\xfe\0"), "int32 [1] -512");
  assert_holds(FILE_OF("\0\0\x0d\1\0\0\0\1\x3f\xc0\0\0"), "float32 [1] 1.5");
  assert_holds(FILE_OF("\0\0\x0e\0\xc0\4\0\0\0\0\0\0"), "float64 [] -2.5");
}

TEST(npy_of_every_type_and_byte_order_is_read) {
  assert_holds(npy_of("'|b1'", "(2,)", BYTES("\0\1")), "bool [2] 0 1");
  assert_holds(npy_of("'|i1'", "(2,)", BYTES("\x80\x7f")), "int32 [2] -128 127");
  assert_holds(npy_of("'<i2'", "(2,)", BYTES("\xfe\xff\0\1")), "int32 [2] -2 256");
  assert_holds(npy_of("'>u2'", "(2,)", BYTES("\xff\xfe\0\1")), "int32 [2] 65534 1");
  assert_holds(npy_of("'<u4'", "()", BYTES("\xff\xff\xff\xff")), "int64 [] 4294967295");
  assert_holds(npy_of("'>i8'", "()", BYTES("\xff\xff\xff\xff\xff\xff\xff\0")), "int64 [] -256");
  assert_holds(npy_of("'<u8'", "()", BYTES("\0\0\0\0\1\0\0\0")), "int64 [] 4294967296");
  assert_holds(npy_of("'>f2'", "(1,)", BYTES("\x3e\0")), "float16 [1] 1.5");
  assert_holds(npy_of("'<f4'", "(0, 3)", BYTES("")), "float32 [0, 3]");
}

TEST(npy_of_every_version_and_order_is_read) {
  for (int version = 1; version <= 3; version++) {
    assert_holds(npy(version, "{\"shape\":(2L,3L,2L),\"fortran_order\":True,\"descr\":\"u1\"}",
                     BYTES("\0\6\2\10\4\12\1\7\3\11\5\13")),
                 "uint8 [2, 3, 2] 0 1 2 3 4 5 6 7 8 9 10 11");
  }
  assert_fails(load(npy(4, "{}", BYTES(""))), "data: .npy version 4.0 is not supported");
}

TEST(npy_of_other_things_says_what_it_holds) {
  assert_fails(load(npy_of("'|O'", "(1,)", BYTES(""))), "holds Python objects");
  assert_fails(load(npy_of("'<U3'", "(1,)", BYTES(""))), "holds strings");
  assert_fails(load(npy_of("'<c8'", "(1,)", BYTES(""))), "holds no real numbers");
  assert_fails(load(npy_of("[('a', '<f4')]", "(1,)", BYTES(""))), "holds records");
  assert_fails(load(npy_of("'<f16'", "(1,)", BYTES(""))), "holds numbers of 16 bytes each");
  assert_fails(load(npy_of("'<u8'", "()", BYTES("\0\0\0\0\0\0\0\x80"))), "too large for int64");
}

TEST(false_header_is_refused_without_allocating_its_size) {
  assert_fails(load(npy_of("'<f8'", "(1000000000, 10000)", BYTES("1234"))),
               "data: cut short: shape [1000000000, 10000] needs 80000000000000 bytes, but 4");
  assert_fails(load(npy_of("'|u1'", "(3,)", BYTES("1234"))), "holds more than the 3 bytes");
  assert_fails(load(npy_of("'|u1'", "(-1,)", BYTES(""))), "a negative size");
  assert_fails(load(npy_of("'|u1'", "(99999999999999999999,)", BYTES(""))), "too many elements");
  assert_fails(load(npy_of("'|u1'", "(1,1,1,1,1,1,1,1,1)", BYTES("1"))), "more than 8 axes");
  assert_fails(load(npy(1, "{'descr': '|u1', 'shape': ()}", BYTES("1"))), "header is damaged");
  assert_fails(load(FILE_OF("\x93NUMPY\2\0\xff\xff\xff\xff")), "header is damaged");
  assert_fails(load(FILE_OF("\0\0\x08\2\xff\xff\xff\xff\xff\xff\xff\xff")), "too many elements");
  assert_fails(load(FILE_OF("\0\0\x08\x09")), "more than 8 axes");
}

TEST(file_cut_at_any_length_is_refused) {
  testing_path plain = npy_of("'<i2'", "(2, 2)", BYTES("12345678"));
  oar_text files[] = {testing_read(plain.text), testing_read(compressed(plain).text),
                      testing_read(FILE_OF("\0\0\x08\1\0\0\0\3\1\2\3").text)};
  for (size_t i = 0; i < OAR_COUNT(files); i++) {
    for (size_t size = 0; size < files[i].size; size++) {
      assert_fails(load(testing_write("cut", files[i].data, size)),
                   size ? "cut: cut short" : "cut: the file is empty");
    }
    oar_text_free(&files[i]);
  }
}

TEST(damaged_gzip_is_refused) {
  oar_text file = testing_read(compressed(FILE_OF("\0\0\x08\1\0\0\0\3\1\2\3")).text);
  file.data[file.size - 5] ^= 1;  // This byte is in the CRC, which follows the last element.
  assert_fails(load(testing_write("flipped", file.data, file.size)), "gzip stream is damaged");
  oar_text_free(&file);
}

TEST(wrong_kind_of_file_is_named) {
  assert_fails(load(testing_scratch("absent")), "absent: cannot open: No such file");
  assert_fails(load(testing_scratch("")), "cannot read: Is a directory");
  assert_fails(load(FILE_OF("\x89PNG\r\n")), "data: it is a PNG image; decode");
  assert_fails(load(FILE_OF("PK\3\4\x2d\0")), "its zip directory is damaged");
  assert_fails(load(FILE_OF("\2\0\0\0\0\0\0\0{}")), "data: holds no arrays");
}

TEST(conversion_to_integers_must_be_exact) {
  testing_path path = fixture_save(FEED("whole", OAR_FLOAT64, ((double[]){1, 2, 3, 300}), 2, 2));
  assert_loads_as(path, OAR_INT32, "int32 [2, 2] 1 2 3 300");
  assert_fails(load_as(path, OAR_UINT8), "whole: row 1 has 300, which uint8 cannot hold");
  assert_fails(load_as(path, OAR_BOOL), "row 0 has 2, which bool cannot hold");
  path = fixture_save(FEED("real", OAR_FLOAT32, ((float[]){1, 2.5F}), 2));
  assert_fails(load_as(path, OAR_INT64), "row 1 has 2.5, which int64 cannot hold");
  path = fixture_save(FEED("nan", OAR_FLOAT32, ((float[]){NAN}), 1));
  assert_fails(load_as(path, OAR_INT64), "row 0 has nan");
}

// The array's rows straddle checksum blocks, and its last block is not a whole number of words.
TEST(mapped_rows_are_as_they_were_or_an_error) {
  enum { ROWS = OAR_LARGE_FILE_SIZE / 1001 + 1, WIDTH = 1001, COUNT = 600 };
  uint8_t(*x)[WIDTH] = test_malloc((size_t)ROWS * WIDTH);
  uint8_t(*batch)[WIDTH] = test_malloc((size_t)COUNT * WIDTH);
  for (int row = 0; row < ROWS; row++) memset(x[row], row % 251, WIDTH);
  testing_path path = fixture_save(FEED("large", OAR_UINT8, x, ROWS, WIDTH));
  oar_data_reader reader = {0};
  oar_raw_array array;
  assert_ok(oar_data_reader_open(path.text, &reader));
  assert_ok(oar_data_reader_array(&reader, NULL, NULL, &array));
  assert_non_null(array.mapping);

  int64_t rows[COUNT] = {ROWS - 1, ROWS - 1, 0, 1, 2, 1};
  for (int i = 6; i < COUNT; i++) rows[i] = i * 7919 % ROWS;
  oar_raw_array_gather(&array, rows, COUNT, OAR_UINT8, batch);
  assert_ok(oar_raw_array_check_unchanged(&array));
  for (int i = 0; i < COUNT; i++) assert_memory_equal(batch[i], x[rows[i]], WIDTH);

  assert_int_equal(truncate(path.text, 0), 0);
  oar_raw_array_gather(&array, rows, COUNT, OAR_UINT8, batch);
  assert_fails(oar_raw_array_check_unchanged(&array),
               "large: the file changed while it was in use");
  oar_data_reader_free(&reader);
  test_free(batch);
  test_free(x);
}

TEST(large_file_that_changes_while_it_is_read_is_refused) {
  testing_path path = testing_write_text("large", "");
  assert_int_equal(truncate(path.text, OAR_LARGE_FILE_SIZE), 0);
  oar_file_buffer file;
  assert_ok(oar_file_buffer_open(path.text, &file));
  assert_int_equal(truncate(path.text, OAR_LARGE_FILE_SIZE / 2), 0);
  char byte;
  assert_fails(oar_file_buffer_read(&file, OAR_LARGE_FILE_SIZE - 1, 1, &byte), "the file changed");
  assert_fails(oar_file_buffer_load(&file), "the file changed");
  oar_file_buffer_free(&file);
}

TEST(saved_arrays_read_back) {
  for (oar_dtype dtype = OAR_FLOAT32; dtype <= OAR_BOOL; dtype++) {
    int64_t elements[3];
    assert_ok(oar_convert(OAR_FLOAT64, (double[]){1, 0, 1}, dtype, elements, 3));
    const char *saved_as = oar_dtype_name(dtype == OAR_BFLOAT16 ? OAR_FLOAT32 : dtype);
    assert_holds(fixture_save(FEED("saved", dtype, elements, 3, 1)),
                 oar_phrasef("%s [3, 1] 1 0 1", saved_as).text);
  }
  assert_holds(fixture_save(FEED("empty", OAR_INT32, NULL, 2, 0)), "int32 [2, 0]");
  assert_fails(oar_array_save(&FEED("x", OAR_INT32, NULL, 2), "x"), "the data is NULL");
}

TEST(saved_header_is_the_one_that_numpy_writes) {
  oar_text file = testing_read(fixture_save(FEED("saved", OAR_UINT8, "ab", 2)).text);
  assert_int_equal(file.size, 128 + 2);
  assert_memory_equal(file.data, "\x93NUMPY\1\0\x76\0", 10);
  const char *header = "{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }";
  assert_string_equal(file.data + 10, oar_phrasef("%-117s\nab", header).text);
  oar_text_free(&file);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(idx_of_every_type_is_read),
      cmocka_unit_test(npy_of_every_type_and_byte_order_is_read),
      cmocka_unit_test(npy_of_every_version_and_order_is_read),
      cmocka_unit_test(npy_of_other_things_says_what_it_holds),
      cmocka_unit_test(false_header_is_refused_without_allocating_its_size),
      cmocka_unit_test(file_cut_at_any_length_is_refused),
      cmocka_unit_test(damaged_gzip_is_refused),
      cmocka_unit_test(wrong_kind_of_file_is_named),
      cmocka_unit_test(conversion_to_integers_must_be_exact),
      cmocka_unit_test(mapped_rows_are_as_they_were_or_an_error),
      cmocka_unit_test(large_file_that_changes_while_it_is_read_is_refused),
      cmocka_unit_test(saved_arrays_read_back),
      cmocka_unit_test(saved_header_is_the_one_that_numpy_writes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
