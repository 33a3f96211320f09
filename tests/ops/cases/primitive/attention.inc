{"packed_attention(T<k, 3, 2, 2>, T<2, 1, k>, uint8<k, k>~0:2, dropout_p=0.5, scale=0.3)", FULL_WIDTH, FINITE},
{"packed_attention_gradient(T<k, 1, 2>, T<k, 3, 1, 2>, is_causal=true)", FULL_WIDTH, FINITE},
{"unpacked_attention(T<4, k, 3>, T<2, 3, 3>, T<2, 3, 2>, T<k, 3>, uint8<4, k, 3>~0:2, dropout_p=0.5, enable_gqa=true)", FULL_WIDTH, FINITE},
{"unpacked_attention_gradient(T<2, k, 4>, T<2, k, 4>, T<1, 3, 4>, T<1, 3, 4>, of=key, enable_gqa=true)", FULL_WIDTH, FINITE},
