{"vjp(T<m, n>, T<m, n>, body={x -> sin(x)})", FULL_WIDTH, DERIVED},
