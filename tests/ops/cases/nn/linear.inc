{"linear(T<m, n>, T<k, n>, T<k>)", OAR_FLOATING},
{"linear(T<2, m, 3>, units=5, bias=false)", OAR_FLOATING},
{"linear(T<n>, T<k, n>, T<k>)", OAR_FLOATING},
