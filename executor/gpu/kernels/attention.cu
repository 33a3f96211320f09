// ---- Attention ----------------------------------------------------------------------------------

// A team of WIDTH threads holds one query or key, and the others go by it, so the scores are never
// stored. Every team of a block reads the same rows at the same time, which the cache serves once.
// qkv is [sequences, TIME, 3, HEADS, FEATURES].
template <class I, int V, I TIME, I HEADS, I FEATURES, uint32_t WIDTH, bool CAUSAL>
struct attention {
  static constexpr I TEAMS = THREADS / WIDTH, TILES = (TIME + TEAMS - 1) / TEAMS;
  static constexpr I PART = HEADS * FEATURES;
  static constexpr int PACKS = (FEATURES + WIDTH * V - 1) / (WIDTH * V);

  // A thread's share of some features.
  struct row {
    pack<float, V> packs[PACKS];
  };

  I head, first, own;  // Counted over all sequences; then the times of the block and of the team.
  bool is_spare;       // A team beyond the last time repeats that, and stores nothing.
  float scale;

  OAR_INLINE attention(I block, float scale)
      : head(block / TILES), first(block % TILES * TEAMS), scale(scale) {
    is_spare = first + threadIdx.x / WIDTH >= TIME;
    own = is_spare ? TIME - 1 : first + threadIdx.x / WIDTH;
  }

  // In a tensor that has so many parts for each time.
  OAR_INLINE I place(I time, I part, I parts) const {
    return ((head / HEADS * TIME + time) * parts + part) * PART + head % HEADS * FEATURES;
  }

#define EACH_OWN_PACK(p, at) \
  _Pragma("unroll") for (I p = 0, at = threadIdx.x % WIDTH * V; p < PACKS; p++, at += WIDTH * V)

  static OAR_INLINE row read(const float *from) {
    row x;
    EACH_OWN_PACK(p, at) x.packs[p] = at < FEATURES ? load<V>(from + at) : repeat<V>(0.0f);
    return x;
  }

  OAR_INLINE void write(float *to, const row &x) const {
    EACH_OWN_PACK(p, at) if (at < FEATURES && !is_spare) store(to + at, x.packs[p]);
  }

  static OAR_INLINE float dot(const row &x, const row &y) {
    float sum = 0;
    EACH_OWN_PACK(p, at) EACH_LANE(k) sum += x.packs[p].lanes[k] * y.packs[p].lanes[k];
    return fold_threads<1, WIDTH, float, floating_add<float>>(sum);
  }

  // A weighted sum of rows, with a term for each time.
  struct row_sum {
    long_sum<float, TIME> sums[PACKS][V];

    OAR_INLINE void add(float weight, const row &x, I time) {
      EACH_OWN_PACK(p, at) EACH_LANE(k) sums[p][k].recent += weight * x.packs[p].lanes[k];
      if (!sums[0][0].ends_block(time + 1)) return;
      EACH_OWN_PACK(p, at) EACH_LANE(k) sums[p][k].end_block();
    }

    OAR_INLINE void scale(float factor) {
      EACH_OWN_PACK(p, at) EACH_LANE(k) sums[p][k].scale(factor);
    }

    OAR_INLINE row times(float factor) const {
      row x;
      EACH_OWN_PACK(p, at) EACH_LANE(k) x.packs[p].lanes[k] = sums[p][k].value() * factor;
      return x;
    }
  };

#undef EACH_OWN_PACK

  static OAR_INLINE float lowest() { return oar_float_of(0xff800000); }

  // Shuffles need whole warps, so all the teams of a block go equally far.
  OAR_INLINE I key_count() const { return CAUSAL && first + TEAMS < TIME ? first + TEAMS : TIME; }

  // `mask` and `gain` are functions of (head, query, key).
  template <class Mask>
  OAR_INLINE float score(const row &q, const row &k, I query, I key, Mask mask) const {
    float product = dot(q, k);
    return CAUSAL && key > query ? lowest() : product * scale + mask(head, query, key);
  }

  // Online softmax: a sum of exponentials, relative to a score that is within 1 of the largest so
  // far. Following the largest exactly could rescale the sums, and round them, at every key.
  struct softmax {
    float shift = lowest();
    long_sum<float, TIME> total;

    // Returns the score's weight. `weighted` is a sum with these weights, to be rescaled with them.
    template <class Sum>
    OAR_INLINE float add(float score, I key, Sum &weighted) {
      if (score > shift + 1) {
        float fade = expf(shift - score);
        total.scale(fade);
        weighted.scale(fade);
        shift = score;
      }
      float weight = expf(score - finite_shift());
      total.add(weight, key + 1);
      return weight;
    }
    OAR_INLINE float finite_shift() const { return shift == lowest() ? 0 : shift; }
    OAR_INLINE float factor() const { return total.value() == 0 ? 0 : 1 / total.value(); }
  };

  template <class Mask, class Gain>
  OAR_INLINE void forward(const float *qkv, float *result, Mask mask, Gain gain) const {
    row q = read(qkv + place(own, 0, 3));
    row_sum sum;
    softmax s;
#pragma unroll 2
    for (I key = 0; key < key_count(); key++) {
      float weight = s.add(score(q, read(qkv + place(key, 1, 3)), own, key, mask), key, sum);
      sum.add(weight * gain(head, own, key), read(qkv + place(key, 2, 3)), key);
    }
    write(result + place(own, 0, 1), sum.times(s.factor()));
  }

  // What the gradients need of a query's softmax. `expected` is its probabilities' mean slope.
  struct alignas(16) summary {
    float shift, factor, expected;

    OAR_INLINE float probability(float score) const { return expf(score - shift) * factor; }
  };

  template <class Mask, class Gain>
  OAR_INLINE void summarize(const float *qkv, const float *gradient, float *summaries, Mask mask,
                            Gain gain) const {
    row q = read(qkv + place(own, 0, 3)), g = read(gradient + place(own, 0, 1));
    long_sum<float, TIME> expected;
    softmax s;
#pragma unroll 2
    for (I key = 0; key < key_count(); key++) {
      float weight = s.add(score(q, read(qkv + place(key, 1, 3)), own, key, mask), key, expected);
      float slope = gain(head, own, key) * dot(g, read(qkv + place(key, 2, 3)));
      expected.add(weight * slope, key + 1);
    }
    if (is_spare || threadIdx.x % WIDTH) return;
    ((summary *)summaries)[head * TIME + own] = {s.finite_shift(), s.factor(),
                                                 expected.value() * s.factor()};
  }

  template <class Mask, class Gain>
  OAR_INLINE void backward_queries(const float *qkv, const float *gradient, const float *summaries,
                                   float *result, Mask mask, Gain gain) const {
    row q = read(qkv + place(own, 0, 3)), g = read(gradient + place(own, 0, 1));
    row_sum dq;
    const summary s = ((const summary *)summaries)[head * TIME + own];
#pragma unroll 2
    for (I key = 0; key < key_count(); key++) {
      row k = read(qkv + place(key, 1, 3));
      float p = s.probability(score(q, k, own, key, mask));
      float slope = gain(head, own, key) * dot(g, read(qkv + place(key, 2, 3)));
      dq.add(scale * p * (slope - s.expected), k, key);
    }
    write(result + place(own, 0, 3), dq.times(1));
  }

  template <class Mask, class Gain>
  OAR_INLINE void backward_keys(const float *qkv, const float *gradient, const float *summaries,
                                float *result, Mask mask, Gain gain) const {
    row k = read(qkv + place(own, 1, 3)), v = read(qkv + place(own, 2, 3));
    row_sum dk, dv;
#pragma unroll 2
    for (I query = CAUSAL ? first : 0; query < TIME; query++) {
      row q = read(qkv + place(query, 0, 3)), g = read(gradient + place(query, 0, 1));
      const summary s = ((const summary *)summaries)[head * TIME + query];
      float p = s.probability(score(q, k, query, own, mask)), kept = gain(head, query, own);
      dk.add(scale * p * (kept * dot(g, v) - s.expected), q, query);
      dv.add(p * kept, g, query);
    }
    write(result + place(own, 1, 3), dk.times(1));
    write(result + place(own, 2, 3), dv.times(1));
  }
};
