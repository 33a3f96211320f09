{"if(bool<>, T<m, n>, then_branch={x -> sin(x)}, else_branch={x -> multiply(x, x)})", FULL_WIDTH, ANY_RANK | DERIVED},
