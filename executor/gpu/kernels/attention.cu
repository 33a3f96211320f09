// Flash attention with an online softmax, in float32 and without tensor cores. The matrix of scores
// is never stored: the backward pass computes it again.
//
// A group of WIDTH consecutive threads owns one position of one head, and keeps that position's
// features in registers, at most eight to a thread. It loops over the other positions, and takes
// each dot product with shuffles. WIDTH is at most a warp, so no shared memory or barrier is
// needed. The groups of a block own consecutive positions and read the same rows at the same time,
// so the cache fetches each row once.
//
// The backward pass has three parts, so that each element of the gradient has one owner and no
// atomics are needed:
//
// 1. softmax_statistics(): a group owns a query, and saves what the others need of its softmax.
// 2. backward_queries(): a group owns a query, and sums its gradient over the keys.
// 3. backward_keys(): a group owns a key and a value, and sums their gradients over the queries.
//
// qkv and its gradient are [batch, LENGTH, 3, HEADS, HEAD_SIZE]. The result and its gradient are
// [batch, LENGTH, HEADS, HEAD_SIZE]. The arguments `mask` and `dropout_scale` are functions of
// (head, query, key). One is added to a score, and the other multiplies a probability.
template <class I, int V, I LENGTH, I HEADS, I HEAD_SIZE, uint32_t WIDTH, bool CAUSAL>
struct attention {
  static constexpr I GROUPS_PER_BLOCK = THREADS / WIDTH;
  static constexpr I BLOCKS_PER_HEAD = (LENGTH + GROUPS_PER_BLOCK - 1) / GROUPS_PER_BLOCK;
  static constexpr int VECTORS_PER_THREAD = (HEAD_SIZE + WIDTH * V - 1) / (WIDTH * V);
  static constexpr I QUERY = 0, KEY = 1, VALUE = 2;  // Coordinates on qkv's axis of size 3.

  // The features that one thread holds of a query, key, value or gradient.
  struct row {
    vec<float, V> vectors[VECTORS_PER_THREAD];
  };

  I head;           // The block's head, counted over all sequences.
  I first;          // The position that the block's first group owns.
  I own;            // The position that this thread's group owns.
  bool is_padding;  // A group beyond the last position repeats that one, and stores nothing.
  float scale;      // The factor on each dot product of a query and a key.

  OAR_INLINE attention(I block, float scale)
      : head(block / BLOCKS_PER_HEAD),
        first(block % BLOCKS_PER_HEAD * GROUPS_PER_BLOCK),
        scale(scale) {
    is_padding = first + threadIdx.x / WIDTH >= LENGTH;
    own = is_padding ? LENGTH - 1 : first + threadIdx.x / WIDTH;
  }

  // Returns where the head's features start in a [batch, LENGTH, count, HEADS, HEAD_SIZE] tensor.
  OAR_INLINE I offset(I position, I which, I count) const {
    I sequence = head / HEADS;
    return ((sequence * LENGTH + position) * count + which) * (HEADS * HEAD_SIZE) +
           head % HEADS * HEAD_SIZE;
  }
  OAR_INLINE I in_qkv(I position, I which) const { return offset(position, which, 3); }
  OAR_INLINE I in_result(I position) const { return offset(position, 0, 1); }

// Loops over this thread's vectors of a row. Vector `v` starts at feature `at`.
#define EACH_OWN_VECTOR(v, at)                                                          \
  _Pragma("unroll") for (I v = 0, at = threadIdx.x % WIDTH * V; v < VECTORS_PER_THREAD; \
                         v++, at += WIDTH * V)

  static OAR_INLINE row read(const float *from) {
    row x;
    EACH_OWN_VECTOR(v, at) x.vectors[v] = at < HEAD_SIZE ? load<V>(from + at) : splat<V>(0.0f);
    return x;
  }

  OAR_INLINE void write(float *to, const row &x) const {
    EACH_OWN_VECTOR(v, at) {
      if (at < HEAD_SIZE && !is_padding) store(to + at, x.vectors[v]);
    }
  }

  // Returns the dot product of two rows to every thread of the group.
  static OAR_INLINE float dot(const row &x, const row &y) {
    float sum = 0;
    EACH_OWN_VECTOR(v, at) {
      EACH_ELEMENT(k) sum += x.vectors[v].elements[k] * y.vectors[v].elements[k];
    }
    return reduce_threads<1, WIDTH, float, floating_add<float>>(sum);
  }

  // A weighted sum of rows, with one term for each position.
  struct row_sum {
    long_sum<float, LENGTH> sums[VECTORS_PER_THREAD][V];

    OAR_INLINE void add(float weight, const row &x, I position) {
      EACH_OWN_VECTOR(v, at) {
        EACH_ELEMENT(k) sums[v][k].recent += weight * x.vectors[v].elements[k];
      }
      if (!sums[0][0].ends_block(position + 1)) return;
      EACH_OWN_VECTOR(v, at) { EACH_ELEMENT(k) sums[v][k].end_block(); }
    }

    OAR_INLINE void scale(float factor) {
      EACH_OWN_VECTOR(v, at) { EACH_ELEMENT(k) sums[v][k].scale(factor); }
    }

    // Returns the sum, multiplied by `factor`.
    OAR_INLINE row times(float factor) const {
      row x;
      EACH_OWN_VECTOR(v, at) {
        EACH_ELEMENT(k) x.vectors[v].elements[k] = sums[v][k].value() * factor;
      }
      return x;
    }
  };

#undef EACH_OWN_VECTOR

  static OAR_INLINE float minus_infinity() { return oar_float_of(0xff800000); }

  // Returns how many keys to loop over. A shuffle needs its whole warp, so even with a causal mask
  // every group of a block goes as far as the block's last query needs.
  OAR_INLINE I key_count() const {
    return CAUSAL && first + GROUPS_PER_BLOCK < LENGTH ? first + GROUPS_PER_BLOCK : LENGTH;
  }

  template <class Mask>
  OAR_INLINE float score(const row &q, const row &k, I query, I key, Mask mask) const {
    float unscaled = dot(q, k);
    return CAUSAL && key > query ? minus_infinity() : unscaled * scale + mask(head, query, key);
  }

  // The running sum of exp(score - shift). `shift` stays within 1 of the largest score so far.
  // Following the largest score exactly could rescale the sums, and so round them, at every key.
  struct online_softmax {
    float shift = minus_infinity();
    long_sum<float, LENGTH> total;

    // Takes in one score, and returns its weight before normalization. `weighted` is the caller's
    // sum of terms with these weights, which is rescaled whenever the shift changes.
    template <class Sum>
    OAR_INLINE float add(float score, I key, Sum &weighted) {
      if (score > shift + 1) {
        float correction = expf(shift - score);
        total.scale(correction);
        weighted.scale(correction);
        shift = score;
      }
      float weight = expf(score - finite_shift());
      total.add(weight, key + 1);
      return weight;
    }

    OAR_INLINE float finite_shift() const { return shift == minus_infinity() ? 0 : shift; }

    // Returns what turns weights into probabilities. It is 0 if every key is masked.
    OAR_INLINE float normalizer() const { return total.value() == 0 ? 0 : 1 / total.value(); }
  };

  template <class Mask, class Dropout>
  OAR_INLINE void forward(const float *qkv, float *result, Mask mask, Dropout dropout_scale) const {
    row q = read(qkv + in_qkv(own, QUERY));
    row_sum sum;
    online_softmax softmax;
#pragma unroll 2
    for (I key = 0; key < key_count(); key++) {
      row k = read(qkv + in_qkv(key, KEY));
      float weight = softmax.add(score(q, k, own, key, mask), key, sum);
      sum.add(weight * dropout_scale(head, own, key), read(qkv + in_qkv(key, VALUE)), key);
    }
    write(result + in_result(own), sum.times(softmax.normalizer()));
  }

  // What the backward pass needs to know of one query's softmax. With p for a probability and dp
  // for its gradient, the score's gradient is p * (dp - mean_dp).
  struct alignas(16) statistics {
    float shift, normalizer;
    float mean_dp;  // The sum of p * dp over the keys.

    OAR_INLINE float probability(float score) const { return expf(score - shift) * normalizer; }
  };

  // Stores each query's statistics in `saved`.
  template <class Mask, class Dropout>
  OAR_INLINE void softmax_statistics(const float *qkv, const float *gradient, float *saved,
                                     Mask mask, Dropout dropout_scale) const {
    row q = read(qkv + in_qkv(own, QUERY));
    row g = read(gradient + in_result(own));
    long_sum<float, LENGTH> weighted_dp;
    online_softmax softmax;
#pragma unroll 2
    for (I key = 0; key < key_count(); key++) {
      row k = read(qkv + in_qkv(key, KEY));
      float weight = softmax.add(score(q, k, own, key, mask), key, weighted_dp);
      float dp = dropout_scale(head, own, key) * dot(g, read(qkv + in_qkv(key, VALUE)));
      weighted_dp.add(weight * dp, key + 1);
    }
    if (is_padding || threadIdx.x % WIDTH) return;
    ((statistics *)saved)[head * LENGTH + own] = {softmax.finite_shift(), softmax.normalizer(),
                                                  weighted_dp.value() * softmax.normalizer()};
  }

  // Stores the queries' gradients in `result`, which is the gradient of qkv.
  template <class Mask, class Dropout>
  OAR_INLINE void backward_queries(const float *qkv, const float *gradient, const float *saved,
                                   float *result, Mask mask, Dropout dropout_scale) const {
    row q = read(qkv + in_qkv(own, QUERY));
    row g = read(gradient + in_result(own));
    row_sum dq;
    const statistics s = ((const statistics *)saved)[head * LENGTH + own];
#pragma unroll 2
    for (I key = 0; key < key_count(); key++) {
      row k = read(qkv + in_qkv(key, KEY));
      float p = s.probability(score(q, k, own, key, mask));
      float dp = dropout_scale(head, own, key) * dot(g, read(qkv + in_qkv(key, VALUE)));
      dq.add(scale * p * (dp - s.mean_dp), k, key);
    }
    write(result + in_qkv(own, QUERY), dq.times(1));
  }

  // Stores the keys' and the values' gradients in `result`, which is the gradient of qkv.
  template <class Mask, class Dropout>
  OAR_INLINE void backward_keys(const float *qkv, const float *gradient, const float *saved,
                                float *result, Mask mask, Dropout dropout_scale) const {
    row k = read(qkv + in_qkv(own, KEY));
    row v = read(qkv + in_qkv(own, VALUE));
    row_sum dk, dv;
#pragma unroll 2
    for (I query = CAUSAL ? first : 0; query < LENGTH; query++) {
      row q = read(qkv + in_qkv(query, QUERY));
      row g = read(gradient + in_result(query));
      const statistics s = ((const statistics *)saved)[head * LENGTH + query];
      float p = s.probability(score(q, k, query, own, mask));
      float dropout = dropout_scale(head, query, own);
      dk.add(scale * p * (dropout * dot(g, v) - s.mean_dp), q, query);
      dv.add(p * dropout, g, query);
    }
    write(result + in_qkv(own, KEY), dk.times(1));
    write(result + in_qkv(own, VALUE), dv.times(1));
  }
};
