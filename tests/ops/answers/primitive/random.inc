{"draw(seed=0)", {"int64 0xe169c58d6627e8d5", "int64 0x9b00dbd8bc57ac4c"}},
{"random_bits(int64 0, int64 0, shape=[2, 2])",
 {"int32[[0x6627e8d5, 0xe169c58d], [0xbc57ac4c, 0x9b00dbd8]]"}},
