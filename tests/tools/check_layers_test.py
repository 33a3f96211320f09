"""The layering check must fail on each kind of violation. tools/lint runs it on the real tree."""

import check_layers

QUERY = """<query version="2">
  <rule class="cc_library" name="//low:low">
    <list name="srcs"><label value="//low:private.h"/><label value="//low:low.c"/></list>
    <list name="hdrs"><label value="//low:low.h"/></list>
  </rule>
  <rule class="cc_library" name="//middle:middle">
    <list name="hdrs"><label value="//middle:middle.h"/></list>
    <list name="deps"><label value="//low:low"/></list>
  </rule>
  <rule class="cc_library" name="//top:top">
    <list name="srcs"><label value="//top:top.c"/></list>
    <list name="deps"><label value="//middle:middle"/><label value="@cuda//:headers"/></list>
  </rule>
</query>"""


def problems(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return list(check_layers.undeclared_includes(check_layers.read_targets(QUERY), tmp_path))


def test_headers_of_direct_dependencies_are_allowed(tmp_path):
    files = {
        "low/low.h": '#include "low/private.h"',
        "middle/middle.h": '#include "low/low.h"',
        "top/top.c": '#include <stdio.h>\n#include "middle/middle.h"',
    }
    assert problems(tmp_path, files) == []


def test_indirect_upward_private_and_relative_includes_are_refused(tmp_path):
    files = {
        "low/low.h": '#include "middle/middle.h"',
        "middle/middle.h": '#  include "low/private.h"\n#include "../low/low.h"',
        "top/top.c": '#include "low/low.h"\n#include <oarlock.h>',
    }
    assert [problem.split(",")[0] for problem in problems(tmp_path, files)] == [
        "low/low.h includes middle/middle.h",
        "middle/middle.h includes low/private.h",
        "middle/middle.h includes ../low/low.h",
        "top/top.c includes low/low.h",
        "top/top.c includes include/oarlock.h",
    ]


def test_a_call_up_the_layers_is_refused_and_a_call_down_is_not():
    def calls(low_needs, top_needs):
        compiled = [
            ("low/low.c", check_layers.Symbols(frozenset(["low"]), frozenset(low_needs))),
            ("top/top.c", check_layers.Symbols(frozenset(["top"]), frozenset(top_needs))),
        ]
        return list(check_layers.undeclared_calls(check_layers.read_targets(QUERY), compiled))

    assert calls(low_needs=["malloc"], top_needs=["low"]) == []
    assert calls(low_needs=["top"], top_needs=[]) == [
        "low/low.c uses top of top/top.c, which //low:low does not depend on"
    ]


def test_a_circle_of_calls_is_named(tmp_path, run):
    def compiled(name, calls):
        source = f"void {calls}(void); void {name}(void) {{ {calls}(); }}"
        run("cc", "-c", "-x", "c", "-", "-o", tmp_path / name, input=source)
        return f"{name}.c", check_layers.read_symbols(tmp_path / name)

    chain = [compiled("a", calls="b"), compiled("b", calls="c")]
    assert check_layers.circle_of_calls([*chain, compiled("c", calls="elsewhere")]) is None

    message = check_layers.circle_of_calls([*chain, compiled("c", calls="a")])
    for link in "a.c uses b of b.c", "b.c uses c of c.c", "c.c uses a of a.c":
        assert link in message
