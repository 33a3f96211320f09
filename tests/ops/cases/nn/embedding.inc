{"embedding(int64<m, 2>~0:5, T<5, k>, padding_idx=-2)", OAR_FLOATING, DERIVED},
{"one_hot(T<m>~0:5, num_classes=5)", OAR_INTEGER, DERIVED},
