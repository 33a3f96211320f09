{"while(T<m, n>, int64<>~0:2, condition={x, i -> less(i, 2)}, body={x, i -> sin(x), add(i, 1)}, max_iterations=3)", FULL_WIDTH, DERIVED},
{"scan(T<m>, T<m, 3>, T<>, body={h, x, w -> sin(add(multiply(h, w), x)), h}, axis=1, reverse=true)", 1 << OAR_FLOAT64, DERIVED},
{"scan(T<n>, T<2, n>, body={h, x -> multiply(h, x)})", FULL_WIDTH, DERIVED},
