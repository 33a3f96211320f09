{"dynamic_slice(T<5, n>, int64<>~0:4, size=2)", OAR_ANY},
{"dynamic_slice(T<m, 6>, int32<>~-6:-3, size=3, axis=-1)", OAR_ANY},
{"dynamic_update_slice(T<m, 5, n>, T<m, 2, n>, uint8<>~0:4, axis=1)", OAR_ANY},
{"dynamic_update_slice(T<100, n>, T<k, n>, int64<>~-100:-90)", OAR_ANY},
