// Philox, and conversions between element types.
#include <math.h>

#include "framework/ir/philox.h"
#include "framework/ir/tensor.h"
#include "tests/testing.h"

// The answers are those of Random123's known-answer tests.
TEST(philox_gives_the_published_answers) {
  const oar_philox_block actual[] = {
      oar_philox(0, 0, 0),
      oar_philox(UINT64_MAX, UINT64_MAX, UINT64_MAX),
      oar_philox(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e),
  };
  const oar_philox_block expected[] = {
      {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
      {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
      {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
  };
  assert_memory_equal(actual, expected, sizeof expected);
}

typedef struct {
  int fraction_bits, bias;
  float (*from)(uint16_t);
  uint16_t (*to)(float);
} half_format;

static const half_format formats[] = {{10, 15, oar_from_float16, oar_to_float16},
                                      {7, 127, oar_from_bfloat16, oar_to_bfloat16}};

// Decodes a positive half by the IEEE definition. The infinity decodes as the next power of two.
static double magnitude(const half_format *format, int bits) {
  int exponent = bits >> format->fraction_bits;
  int implicit_bit = exponent > 0 ? 1 << format->fraction_bits : 0;
  int significand = bits % (1 << format->fraction_bits) + implicit_bit;
  return ldexp(significand, (exponent ? exponent : 1) - format->bias - format->fraction_bits);
}

TEST(every_half_is_read_exactly_and_is_rounded_to_the_nearest_even) {
  for (const half_format *format = formats; format < formats + OAR_COUNT(formats); format++) {
    int infinity = (2 * format->bias + 1) << format->fraction_bits;
    for (int bits = 0; bits < infinity; bits++) {
      float number = (float)magnitude(format, bits);
      float tie = (float)((magnitude(format, bits) + magnitude(format, bits + 1)) / 2);
      assert_true(format->from((uint16_t)bits) == number);
      assert_true(format->from((uint16_t)(bits | 0x8000)) == -number);
      assert_int_equal(format->to(-number), bits | 0x8000);
      assert_int_equal(format->to(nextafterf(tie, 0)), bits);
      assert_int_equal(format->to(tie), bits + bits % 2);
      assert_int_equal(format->to(nextafterf(tie, INFINITY)), bits + 1);
    }
    assert_true(format->from(format->to(-INFINITY)) == -INFINITY);
    assert_true(isnan(format->from(format->to(oar_float_of(0x7f800001)))));
    assert_true(isnan(format->from(format->to(oar_float_of(0xffffffff)))));
  }
}

TEST(floats_become_integers_by_truncating_and_saturating) {
  const double numbers[] = {-1.9, 1.9, 1e30, -INFINITY, NAN, 0x1p63};
  int64_t longs[6];
  uint8_t bytes[6];
  assert_ok(oar_convert(OAR_FLOAT64, numbers, OAR_INT64, longs, 6));
  assert_memory_equal(longs, ((int64_t[]){-1, 1, INT64_MAX, INT64_MIN, 0, INT64_MAX}),
                      sizeof longs);
  assert_ok(oar_convert(OAR_FLOAT64, numbers, OAR_UINT8, bytes, 6));
  assert_memory_equal(bytes, ((uint8_t[]){0, 1, 255, 0, 0, 255}), sizeof bytes);
  assert_fails(oar_convert(OAR_FLOAT64, numbers, OAR_ANY_DTYPE, bytes, 6), "cannot convert");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(philox_gives_the_published_answers),
      cmocka_unit_test(every_half_is_read_exactly_and_is_rounded_to_the_nearest_even),
      cmocka_unit_test(floats_become_integers_by_truncating_and_saturating),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
