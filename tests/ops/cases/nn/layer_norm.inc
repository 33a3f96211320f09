{"layer_norm(T<m, n>, T<n>, T<n>, eps=0.1)", OAR_FLOATING, DERIVED},
{"layer_norm(T<2, k, 3>, axis=1, elementwise_affine=false)", FULL_WIDTH, DERIVED},
{"rms_norm(T<m, n>, T<n>, eps=0.1)", OAR_FLOATING, DERIVED},
