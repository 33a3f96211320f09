{"packed_attention(T<k, 3, 2, 2>, T<2, 1, k>, uint8<k, k>~0:2, dropout_p=0.5, scale=0.3)", FULL_WIDTH, FINITE},
{"packed_attention_gradient(T<k, 1, 2>, T<k, 3, 1, 2>, is_causal=true)", FULL_WIDTH, FINITE},
