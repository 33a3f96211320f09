{"fence(T<m, n>)", FULL_WIDTH},
