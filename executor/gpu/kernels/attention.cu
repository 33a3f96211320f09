// Flash attention with an online softmax, in float32 and without tensor cores. The matrix of scores
// is never stored: the backward pass computes it again, and dropout's mask is drawn as it is used.
//
// A group of WIDTH consecutive threads owns one position of one head, and keeps that position's
// features in registers, at most eight to a thread. It loops over the other positions, and takes
// each dot product with shuffles. WIDTH is at most a warp, so no shared memory or barrier is
// needed. The groups of a block own consecutive positions and read the same rows at the same time,
// so the cache fetches each row once.
//
// A step of decoding has too few queries for that. In decode(), a whole block owns one query, its
// groups divide the keys among them, and their softmaxes are merged at the end.
//
// The backward pass has three parts, so that each element of the gradient has one owner and no
// atomics are needed:
//
// 1. softmax_statistics(): a group owns a query, and saves what the others need of its softmax.
// 2. backward_queries(): a group owns a query, and sums its gradient over the keys.
// 3. backward_keys(): a group owns a key and a value, and sums their gradients over the queries of
//    all the heads that share them.

// Decides which probabilities dropout keeps, from their words of a Philox stream. It remembers its
// last block of four words, which a loop over the keys goes through in order.
struct dropout_draw {
  uint64_t key, stream;
  uint32_t threshold;  // The least that the top 24 bits of a kept probability's word are.
  uint64_t position = ~(uint64_t)0;
  uint32_t kept = 0;  // A bit for each word of the block at `position`.

  OAR_INLINE bool keeps(uint64_t word) {
    if (word / 4 != position) {
      position = word / 4;
      const oar_philox_block block = oar_philox(key, position, stream);
      kept = 0;
#pragma unroll
      for (int i = 0; i < 4; i++) kept |= (uint32_t)(block.words[i] >> 8 >= threshold) << i;
    }
    return kept >> word % 4 & 1;
  }
};

// The first three are functions of (head, position) that return the address of a row. Heads are
// counted over all sequences. The others are functions of (head, query, key): `mask` is added to a
// score, and `dropout_scale` multiplies a probability.
template <class Q, class K, class Values, class Mask, class Dropout>
struct attention_inputs {
  Q q;
  K k;
  Values v;
  Mask mask;
  Dropout dropout_scale;
};

template <class... Functions>
OAR_INLINE attention_inputs<Functions...> make_attention_inputs(Functions... functions) {
  return {functions...};
}

enum class precision { float32, float16, bfloat16 };

// An element of a key or a value that is stored in a half type.
template <precision HALF>
struct half_element {
  uint16_t bits;

  OAR_INLINE operator float() const {
    return HALF == precision::float16 ? oar_from_float16(bits) : oar_from_bfloat16(bits);
  }
};

// GROUP_SIZE consecutive query heads share one head of keys and values. The probabilities and the
// scores' gradients are rounded to PRECISION before they are multiplied.
template <class I, int V, I QUERIES, I KEYS, I GROUP_SIZE, I KEY_SIZE, I VALUE_SIZE, uint32_t WIDTH,
          bool CAUSAL, precision PRECISION>
struct attention {
  static constexpr I GROUPS_PER_BLOCK = THREADS / WIDTH;

  I block;
  float scale;  // The factor on each dot product of a query and a key.

  // The position that a thread's group owns, if each head has LENGTH of them.
  template <I LENGTH>
  struct owner {
    static constexpr I BLOCKS_PER_HEAD = (LENGTH + GROUPS_PER_BLOCK - 1) / GROUPS_PER_BLOCK;
    I head;
    I first;  // The position that the block's first group owns.
    I position;
    bool is_padding;  // A group beyond the last position repeats that one, and stores nothing.

    OAR_INLINE owner(I block)
        : head(block / BLOCKS_PER_HEAD), first(block % BLOCKS_PER_HEAD * GROUPS_PER_BLOCK) {
      is_padding = first + threadIdx.x / WIDTH >= LENGTH;
      position = is_padding ? LENGTH - 1 : first + threadIdx.x / WIDTH;
    }

    // Returns how many keys to loop over. A shuffle needs its whole warp, so even with a causal
    // mask every group of a block goes as far as the block's last query needs.
    OAR_INLINE I key_count() const {
      return CAUSAL && first + GROUPS_PER_BLOCK < KEYS ? first + GROUPS_PER_BLOCK : KEYS;
    }
  };

// Loops over this thread's vectors of a row of SIZE features. Vector `v` starts at feature `at`.
#define EACH_OWN_VECTOR(v, at)                                                        \
  _Pragma("unroll") for (I v = 0, at = threadIdx.x % WIDTH * V; v * WIDTH * V < SIZE; \
                         v++, at += WIDTH * V)

  // The features that one thread holds of a query, key, value or gradient.
  template <I SIZE>
  struct row {
    static constexpr int VECTORS = (SIZE + WIDTH * V - 1) / (WIDTH * V);
    vec<float, V> vectors[VECTORS];

    template <class T>
    static OAR_INLINE row read(const T *from) {
      row x;
      EACH_OWN_VECTOR(v, at) {
        const vec<T, V> stored = at < SIZE ? load<V>(from + at) : splat<V>(T{});
        EACH_ELEMENT(k) x.vectors[v].elements[k] = stored.elements[k];
      }
      return x;
    }

    OAR_INLINE void write(float *to) const {
      EACH_OWN_VECTOR(v, at) {
        if (at < SIZE) store(to + at, vectors[v]);
      }
    }

    // Returns the dot product of two rows to every thread of the group.
    OAR_INLINE float dot(const row &y) const {
      float sum = 0;
      EACH_OWN_VECTOR(v, at) {
        EACH_ELEMENT(k) sum += vectors[v].elements[k] * y.vectors[v].elements[k];
      }
      return reduce_threads<1, WIDTH, float, floating_add<float>>(sum);
    }

    // Replaces each group's row by the sum of all the rows in the block.
    OAR_INLINE void sum_over_groups() {
      EACH_OWN_VECTOR(v, at) {
        EACH_ELEMENT(k) {
          float &x = vectors[v].elements[k];
          x = reduce_threads<WIDTH, THREADS, float, floating_add<float>>(x);
        }
      }
    }
  };
  using key_row = row<KEY_SIZE>;
  using value_row = row<VALUE_SIZE>;

  // A weighted sum of at most TERMS rows.
  template <I SIZE, uint64_t TERMS>
  struct row_sum {
    long_sum<float, TERMS> sums[row<SIZE>::VECTORS][V];

    // `term` is the number of terms before this one.
    OAR_INLINE void add(float weight, const row<SIZE> &x, I term) {
      EACH_OWN_VECTOR(v, at) {
        EACH_ELEMENT(k) sums[v][k].recent += weight * x.vectors[v].elements[k];
      }
      if (!sums[0][0].ends_block(term + 1)) return;
      EACH_OWN_VECTOR(v, at) { EACH_ELEMENT(k) sums[v][k].end_block(); }
    }

    OAR_INLINE void scale(float factor) {
      EACH_OWN_VECTOR(v, at) { EACH_ELEMENT(k) sums[v][k].scale(factor); }
    }

    // Returns the sum, multiplied by `factor`.
    OAR_INLINE row<SIZE> times(float factor) const {
      row<SIZE> x;
      EACH_OWN_VECTOR(v, at) {
        EACH_ELEMENT(k) x.vectors[v].elements[k] = sums[v][k].value() * factor;
      }
      return x;
    }
  };

#undef EACH_OWN_VECTOR

  static OAR_INLINE float minus_infinity() { return oar_float_of(0xff800000); }

  static OAR_INLINE float rounded(float x) {
    if constexpr (PRECISION == precision::float16) x = oar_from_float16(oar_to_float16(x));
    if constexpr (PRECISION == precision::bfloat16) x = oar_from_bfloat16(oar_to_bfloat16(x));
    return x;
  }

  template <class In>
  OAR_INLINE float score(const In &in, const key_row &q, const key_row &k, I head, I query,
                         I key) const {
    float unscaled = q.dot(k);
    return CAUSAL && key > query ? minus_infinity() : unscaled * scale + in.mask(head, query, key);
  }

  // The running sum of exp(score - shift). `shift` stays within 1 of the largest score so far.
  // Following the largest score exactly could rescale the sums, and so round them, at every key.
  struct online_softmax {
    float shift = minus_infinity();
    long_sum<float, KEYS> total;

    // Takes in one score, and returns its weight before normalization. `weighted` is the caller's
    // sum of terms with these weights, which is rescaled whenever the shift changes.
    template <class Sum>
    OAR_INLINE float add(float score, I term, Sum &weighted) {
      if (score > shift + 1) {
        float correction = expf(shift - score);
        total.scale(correction);
        weighted.scale(correction);
        shift = score;
      }
      float weight = expf(score - finite_shift(shift));
      total.add(weight, term + 1);
      return weight;
    }
  };

  static OAR_INLINE float finite_shift(float shift) {
    return shift == minus_infinity() ? 0 : shift;
  }

  // Returns what turns weights into probabilities. It is 0 if every key is masked.
  static OAR_INLINE float normalizer(float total) { return total == 0 ? 0 : 1 / total; }

  // What the backward pass needs to know of one query's softmax. With p for a probability and dp
  // for its gradient, the score's gradient is p * (dp - mean_dp).
  struct alignas(16) statistics {
    float shift, normalizer;
    float mean_dp;  // The sum of p * dp over the keys.

    OAR_INLINE float probability(float score) const { return expf(score - shift) * normalizer; }
  };

  // Sweeps over a query's keys. `dp` is a function of the key.
  template <class In, class Dp>
  OAR_INLINE statistics statistics_of(const In &in, owner<QUERIES> own, const key_row &q,
                                      Dp dp) const {
    long_sum<float, KEYS> weighted_dp;
    online_softmax softmax;
#pragma unroll 2
    for (I key = 0; key < own.key_count(); key++) {
      key_row k = key_row::read(in.k(own.head / GROUP_SIZE, key));
      float weight = softmax.add(score(in, q, k, own.head, own.position, key), key, weighted_dp);
      weighted_dp.add(weight * dp(key), key + 1);
    }
    float factor = normalizer(softmax.total.value());
    return {finite_shift(softmax.shift), factor, weighted_dp.value() * factor};
  }

  // ---- Forward ----
  //
  // Results, and the result's gradient, are functions that return the address of a row.

  template <class In, class Result>
  OAR_INLINE void forward(In in, Result result) const {
    const owner<QUERIES> own(block);
    const key_row q = key_row::read(in.q(own.head, own.position));
    // Only a finished probability can be rounded, so mixed precision takes a sweep more.
    constexpr bool IS_ONLINE = PRECISION == precision::float32;
    statistics s = {};
    if constexpr (!IS_ONLINE) s = statistics_of(in, own, q, [](I) { return 0.0f; });
    row_sum<VALUE_SIZE, KEYS> sum;
    online_softmax softmax;
#pragma unroll 2
    for (I key = 0; key < own.key_count(); key++) {
      key_row k = key_row::read(in.k(own.head / GROUP_SIZE, key));
      float x = score(in, q, k, own.head, own.position, key);
      float weight = IS_ONLINE ? softmax.add(x, key, sum) : s.probability(x);
      weight = rounded(weight * in.dropout_scale(own.head, own.position, key));
      sum.add(weight, value_row::read(in.v(own.head / GROUP_SIZE, key)), key);
    }
    if (own.is_padding) return;
    sum.times(IS_ONLINE ? normalizer(softmax.total.value()) : 1)
        .write(result(own.head, own.position));
  }

  // This takes fewer queries than keys, with no dropout and no rounding.
  template <class In, class Result>
  OAR_INLINE void decode(In in, Result result) const {
    const I head = block / QUERIES, query = block % QUERIES, group = threadIdx.x / WIDTH;
    const I key_count = CAUSAL ? query + 1 : KEYS;
    const key_row q = key_row::read(in.q(head, query));
    row_sum<VALUE_SIZE, KEYS> sum;
    online_softmax softmax;
    for (I term = 0; term * GROUPS_PER_BLOCK < key_count; term++) {
      // A group beyond the last key repeats that one, with no weight.
      bool is_padding = term * GROUPS_PER_BLOCK + group >= key_count;
      I key = is_padding ? key_count - 1 : term * GROUPS_PER_BLOCK + group;
      float x = score(in, q, key_row::read(in.k(head / GROUP_SIZE, key)), head, query, key);
      if (is_padding) continue;
      float weight = softmax.add(x, term, sum);
      sum.add(weight, value_row::read(in.v(head / GROUP_SIZE, key)), term);
    }
    float shift = reduce_threads<WIDTH, THREADS, float, floating_maximum<float>>(softmax.shift);
    float correction = expf(softmax.shift - finite_shift(shift));
    float total = reduce_threads<WIDTH, THREADS, float, floating_add<float>>(softmax.total.value() *
                                                                             correction);
    value_row merged = sum.times(correction * normalizer(total));
    merged.sum_over_groups();
    if (group == 0) merged.write(result(head, query));
  }

  // ---- Backward ----

  // Stores each query's statistics in `saved`.
  template <class In, class Gradient>
  OAR_INLINE void softmax_statistics(In in, Gradient gradient, float *saved) const {
    const owner<QUERIES> own(block);
    const key_row q = key_row::read(in.q(own.head, own.position));
    const value_row g = value_row::read(gradient(own.head, own.position));
    const statistics s = statistics_of(in, own, q, [&](I key) {
      float dropout = in.dropout_scale(own.head, own.position, key);
      return dropout * g.dot(value_row::read(in.v(own.head / GROUP_SIZE, key)));
    });
    if (own.is_padding || threadIdx.x % WIDTH) return;
    ((statistics *)saved)[own.head * QUERIES + own.position] = s;
  }

  template <class In, class Gradient, class Result>
  OAR_INLINE void backward_queries(In in, Gradient gradient, const float *saved,
                                   Result query_gradient) const {
    const owner<QUERIES> own(block);
    const key_row q = key_row::read(in.q(own.head, own.position));
    const value_row g = value_row::read(gradient(own.head, own.position));
    const statistics s = ((const statistics *)saved)[own.head * QUERIES + own.position];
    row_sum<KEY_SIZE, KEYS> dq;
#pragma unroll 2
    for (I key = 0; key < own.key_count(); key++) {
      key_row k = key_row::read(in.k(own.head / GROUP_SIZE, key));
      float p = s.probability(score(in, q, k, own.head, own.position, key));
      float dropout = in.dropout_scale(own.head, own.position, key);
      float dp = dropout * g.dot(value_row::read(in.v(own.head / GROUP_SIZE, key)));
      dq.add(rounded(scale * p * (dp - s.mean_dp)), k, key);
    }
    if (!own.is_padding) dq.times(1).write(query_gradient(own.head, own.position));
  }

  template <class In, class Gradient, class KeyResult, class ValueResult>
  OAR_INLINE void backward_keys(In in, Gradient gradient, const float *saved,
                                KeyResult key_gradient, ValueResult value_gradient) const {
    const owner<KEYS> own(block);
    const key_row k = key_row::read(in.k(own.head, own.position));
    const value_row v = value_row::read(in.v(own.head, own.position));
    row_sum<KEY_SIZE, GROUP_SIZE * QUERIES> dk;
    row_sum<VALUE_SIZE, GROUP_SIZE * QUERIES> dv;
    I term = 0;
    for (I head = own.head * GROUP_SIZE; head < (own.head + 1) * GROUP_SIZE; head++) {
#pragma unroll 2
      for (I query = CAUSAL ? own.first : 0; query < QUERIES; query++, term++) {
        key_row q = key_row::read(in.q(head, query));
        value_row g = value_row::read(gradient(head, query));
        const statistics s = ((const statistics *)saved)[head * QUERIES + query];
        float p = s.probability(score(in, q, k, head, query, own.position));
        float dropout = in.dropout_scale(head, query, own.position);
        dk.add(rounded(scale * p * (dropout * g.dot(v) - s.mean_dp)), q, term);
        dv.add(rounded(p * dropout), g, term);
      }
    }
    if (own.is_padding) return;
    dk.times(1).write(key_gradient(own.head, own.position));
    dv.times(1).write(value_gradient(own.head, own.position));
  }
};
