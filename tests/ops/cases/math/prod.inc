{"prod(T<k, 3>, axis=1)", FULL_WIDTH, DERIVED},
{"prod(T<2, k, 2>, axis=[0, 2], keepdims=true)", FULL_WIDTH, DERIVED},
