{"conv1d(T<k, 2, 5>, T<2, 2, 2>, T<2>, dilation=2)", OAR_FLOATING, DERIVED},
{"conv2d(T<k, 2, 4, 3>, out_channels=2, kernel_size=[3, 2], stride=[2, 1], padding=1, groups=2)", FULL_WIDTH, DERIVED},
{"conv_transpose1d(T<k, 2, 3>, out_channels=3, kernel_size=3, stride=2, padding=1, output_padding=1)", FULL_WIDTH, DERIVED},
{"conv_transpose2d(T<k, 2, 2, 2>, T<2, 2, 2, 1>, T<4>, stride=[2, 1], groups=2)", FULL_WIDTH, FINITE | DERIVED},
