{"batch_norm(T<k, 2, 5>, T<2>, T<2>, track_running_stats=false)", FULL_WIDTH, FINITE | DERIVED},
{"batch_norm(T<k, 2>, T<2>, T<2>, training=false)", OAR_FLOATING, FINITE | DERIVED},
{"group_norm(T<k, 4, 3>, T<4>, T<4>, num_groups=2)", FULL_WIDTH, FINITE | DERIVED},
