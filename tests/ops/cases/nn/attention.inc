{"scaled_dot_product_attention(T<2, k, 3>, T<4, 3>, T<4, 2>, bool<k, 4>, dropout_p=0.25)", FULL_WIDTH, FINITE | DERIVED},
{"scaled_dot_product_attention(T<2, k, 3>, T<2, k, 3>, T<2, k, 3>, is_causal=true)", OAR_FLOATING, FINITE | DERIVED},
{"self_attention(T<2, k, 4>, _, bool<2, k>, num_heads=2, dropout=0.25)", FULL_WIDTH, FINITE | DERIVED},
