// Both directions transpose square blocks in registers.
#include "executor/cpu/microkernels/weight_packing.h"

#include "executor/cpu/microkernels/transpose.h"

#ifdef HAS_WIDE_FMA

#define FOR_EACH_VECTOR(i) _Pragma("GCC unroll 16") for (int i = 0; i < WIDTH; i++)

ALWAYS_INLINE void move_block(const oar_weight_layouts *w, int64_t channel, int64_t row,
                              bool packs) {
  float *stored = (float *)w->stored + channel * w->channel_stride + row;
  float *packed = (float *)w->packed + channel;
  const int64_t *offsets = w->row_offsets + row;
  int64_t channels = oar_min(w->channels - channel, WIDTH), rows = oar_min(w->rows - row, WIDTH);
  vector block[WIDTH];
  FOR_EACH_VECTOR(i) {
    block[i] = (vector){0};
    if (packs && i < channels) block[i] = load_partial(stored + i * w->channel_stride, rows);
    if (!packs && i < rows) block[i] = *(vector *)(packed + offsets[i]);
  }
  transpose_in_registers(block);
  FOR_EACH_VECTOR(i) {
    if (packs && i < rows) store_partial(packed + offsets[i], block[i], channels);
    if (!packs && i < channels) store_partial(stored + i * w->channel_stride, block[i], rows);
  }
}

ALWAYS_INLINE void move_weights(const oar_weight_layouts *original, bool packs) {
  const oar_weight_layouts w = *original;  // A local copy cannot alias the stores.
  for (int64_t channel = 0; channel < w.channels; channel += WIDTH) {
    for (int64_t row = 0; row < w.rows; row += WIDTH) move_block(&w, channel, row, packs);
  }
}

void FOR_ISA(oar_pack_convolution_weights)(const oar_weight_layouts *weights) {
  move_weights(weights, true);
}

void FOR_ISA(oar_unpack_convolution_weights)(const oar_weight_layouts *weights) {
  move_weights(weights, false);
}

#endif  // HAS_WIDE_FMA
