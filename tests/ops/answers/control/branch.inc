{"if(bool 0, [1, 2], then_branch={x -> x}, else_branch={x -> negative(x)})", {"[-1, -2]"}},
