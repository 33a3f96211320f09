{"draw()", OAR_SIZES},
{"draw(T<>)", OAR_SIZES},
{"random_bits(T<>, T<>, shape(bool<m, n>))", OAR_SIZES, ANY_RANK},
