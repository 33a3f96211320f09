{"while(float32 1, condition={x -> less(x, 20)}, body={x -> multiply(x, 3)}, max_iterations=4)", {"27"}},
{"scan(float32 0, [1, 2, 4], body={sum, x -> add(sum, x), sum}, reverse=true)", {"7", "[6, 4, 0]"}},
