"""ONNX's own node tests: each one whose operators and types Oarlock claims must pass."""

import node_suite


def test_every_claimed_node_test_passes_and_the_manual_says_how_many():
    outcomes, failures = [], []
    for case in node_suite.cases():
        try:
            outcomes.append((case, node_suite.outcome(case)))
        except Exception as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)
    assert sum(outcome == node_suite.PASSED for _, outcome in outcomes) >= 700
    written = node_suite.GENERATED.search(node_suite.MANUAL.read_text()).group()
    assert written == node_suite.report(outcomes), "run tests/python_frontend/onnx/node_suite.py"
