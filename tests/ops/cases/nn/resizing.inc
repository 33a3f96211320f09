{"pad(T<m, n>, pad_width=[1, 0, 0, 2], value=1)", OAR_ANY, DERIVED},
{"pad(T<k, 4>, pad_width=[4, -1], mode=reflect)", FULL_WIDTH, DERIVED},
{"upsample(T<k, 2, 2, 1>, scale_factor=2)", FULL_WIDTH, DERIVED},
{"upsample(T<k, 2, 3>, size=4, mode=linear)", FULL_WIDTH, FINITE | DERIVED},
