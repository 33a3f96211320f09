{"embedding(uint8[1, 0, 1], " GRID ")", {"[[4, 5, 6], [1, 2, 3], [4, 5, 6]]"}},
{"embedding(int64[1, 0], " GRID ", padding_idx=0)", {"[[4, 5, 6], [1, 2, 3]]"}},
{"embedding(int64[1, 0], " GRID ", padding_idx=0, zero_padding=true)", {"[[4, 5, 6], [0, 0, 0]]"}},
{"one_hot(int32[2, 0], num_classes=3)", {"int64[[0, 0, 1], [1, 0, 0]]"}},
