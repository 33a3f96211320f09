"""The ctypes declarations match oarlock.h."""

import ctypes
import re
import sys
from typing import get_args

import oarlock as ol
from oarlock import _arrays, _errors, _library, _program, _structs


def test_structs_and_constants_agree_with_the_header(root, run):
    facts = {name: x for name, x in vars(_structs).items() if name.startswith("OAR_")}
    facts |= {f"OAR_{name.upper()}": code for name, code in _arrays.CODES.items()}
    initializers = enumerate(get_args(_program.InitializerType), 1)
    facts |= {f"OAR_INIT_{name.upper()}": code for code, name in initializers}
    for code, kind in _errors.BY_CODE.items():
        word = kind.__name__.removesuffix("Error").upper()
        facts[f"OAR_ERROR_{ {'FILE': 'IO', 'OUTOFMEMORY': 'MEMORY'}.get(word, word) }"] = code
    for name, struct in vars(_structs).items():
        if not name.startswith("oar_") or not issubclass(struct, ctypes.Structure):
            continue
        facts[f"sizeof({name})"] = ctypes.sizeof(struct)
        for field, kind in struct._fields_:
            members = kind._fields_ if field.startswith("_") else [(field, kind)]
            for member, member_kind in members:
                facts[f"offsetof({name}, {member})"] = getattr(struct, member).offset
                facts[f"sizeof((({name} *)0)->{member})"] = ctypes.sizeof(member_kind)
    assert "offsetof(oar_attribute, tensor)" in facts
    source = "".join(f'_Static_assert({fact} == {x}, "");\n' for fact, x in facts.items())
    run("cc", "-fsyntax-only", "-include", root / "include/oarlock.h", "-x", "c", "-", input=source)


def test_prototypes_agree_with_the_header(root):
    scalars = {"void": None, "bool": ctypes.c_bool, "double": ctypes.c_double}
    scalars |= {"size_t": ctypes.c_size_t, "int64_t": ctypes.c_int64}

    def kind_of(declaration):
        if "*" in declaration:
            return ctypes.c_void_p
        return scalars.get(declaration.split()[0], ctypes.c_int)

    header = (root / "include/oarlock.h").read_text()
    for name in _library._PROTOTYPES | _library._BUILDING_PROTOTYPES:
        result, parameters = re.search(rf"^([\w *]+?){name}\(([^)]*)\);", header, re.M).groups()
        declared = [result, *([] if parameters == "void" else parameters.split(","))]
        function = getattr(_library.lib, name)
        bound = [function.restype, *function.argtypes]
        bound = [ctypes.c_void_p if kind is ctypes.c_char_p else kind for kind in bound]
        assert bound == list(map(kind_of, declared)), name
        assert bool(function.errcheck) == (result == "oar_error *"), name


def test_the_version_matches_the_header(root):
    assert f'#define OAR_VERSION "{ol.__version__}"' in (root / "include/oarlock.h").read_text()


def test_importing_needs_only_numpy_and_starts_no_thread(run):
    code = """
import os, sys, numpy
modules, threads = set(sys.modules), len(os.listdir("/proc/self/task"))
import oarlock
new = {name.split(".")[0] for name in set(sys.modules) - modules}
print(new - sys.stdlib_module_names, len(os.listdir("/proc/self/task")) - threads)
"""
    assert run(sys.executable, "-c", code) == "{'oarlock'} 0\n"
