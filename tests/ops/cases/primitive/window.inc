{"window_dot(T<k, 3, 2, 2>, T<2, 1, 1, 2>, T<2>, shape(bool<k, 2, 2, 2>), groups=2)", FULL_WIDTH},
{"window_outer(T<k, 3, 2, 1>, T<k, 2, 1, 2>, shape=[2, 2, 1, 2])", FULL_WIDTH},
{"window_sum(T<k, 3, 2, 2>, int32<k, 2, 1, 2>~-1:5, shape(bool<k, 2, 1, 2>), kernel_size=[2, 2])", FULL_WIDTH},
{"window_argmax(T<k, 3, 4, 2>, shape(bool<k, 2, 4, 2>), kernel_size=[2, 2], padding=[0, 2])", OAR_FLOATING},
