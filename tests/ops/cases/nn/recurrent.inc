{"gru(T<2, k, 2>, T<1, k, 2>, int32<k>~0:3, T<6, 2>, T<6, 2>, T<6>, T<6>)", FULL_WIDTH, FINITE | DERIVED},
{"lstm(T<k, 2, 2>, hidden_size=1, batch_first=true, reverse=true)", FULL_WIDTH, FINITE | DERIVED},
