{"vjp([1, 10], [2, 3], body={x -> multiply(x, x)})", {"[4, 60]"}},
