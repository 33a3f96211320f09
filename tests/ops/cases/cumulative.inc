{"cumsum(T<k, 5>, axis=1)", OAR_FLOATING | 1 << OAR_INT32, DERIVED},
{"cumprod(T<3, k>, axis=0, reverse=true)", FULL_WIDTH, DERIVED},
{"prod(T<k, 3>, axis=1)", FULL_WIDTH, DERIVED},
