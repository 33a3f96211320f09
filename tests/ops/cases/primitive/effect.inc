{"update(buffer T<m, n>, T<m, n>)", OAR_ANY, ANY_RANK},
{"check(T<m, n>, bool<m, n> 1)", OAR_ANY, ANY_RANK},
