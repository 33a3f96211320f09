// Blocked, compensated summation within one thread. ops/primitive/summation.h explains the method.

OAR_INLINE void carry(float &total, float &recent) { oar_carry_float32(&total, &recent); }
OAR_INLINE void carry(double &total, double &recent) { oar_carry_float64(&total, &recent); }

// A sum of at most TERMS terms, which carries after every BLOCK of them. If the terms are few, or
// are integers, it compiles to a plain sum in `recent`.
template <class T, uint64_t TERMS, uint32_t BLOCK = OAR_SUM_BLOCK>
struct long_sum {
  static constexpr bool IS_FLOATING = (T)0.5 != 0;
  static constexpr bool IS_LONG = IS_FLOATING && TERMS > OAR_LONGEST_PLAIN_SUM;
  T recent = 0;
  T total = (T)-0.0;  // Adding -0 changes nothing, not even the sign of a zero.

  // Whether a carry is due after `count` terms.
  static OAR_INLINE bool ends_block(uint32_t count) { return IS_LONG && count % BLOCK == 0; }

  OAR_INLINE void end_block() {
    if constexpr (IS_LONG) carry(total, recent);
  }

  // `count` is the number of terms so far, this one included.
  OAR_INLINE void add(T term, uint32_t count) {
    recent += term;
    if (ends_block(count)) end_block();
  }

  OAR_INLINE void scale(T factor) {
    total *= factor;
    recent *= factor;
  }

  OAR_INLINE T value() const { return IS_LONG ? total + recent : recent; }
};
