import json
import os
import subprocess
import sys

import pytest

from bellmark.algorithms.common import hooks
from bellmark.envs.user_code import builtin_hash, loading
from bellmark.envs.user_code.code_hash import hash_code

#: Each reads VALUE by another route.
READERS = {
    "global": "X = VALUE\ndef f(): return X",
    "array": "import numpy as np\nX = np.zeros(5000)\nX[2500] = VALUE\ndef f(): return X",
    "nested tuple": "X = (0, (1, VALUE))\ndef f(): return X",
    "set": "X = {'a', 'b', VALUE}\ndef f(): return X",
    "default": "def f(x=VALUE): return x",
    "keyword default": "def f(*, x=VALUE): return x",
    "closure": "def make(x): return lambda: x\nf = make(VALUE)",
    "generator expression": "X = VALUE\ndef f(): return sum(X for _ in range(2))",
    "module attribute": "import types\nm = types.ModuleType('m')\nm.X = VALUE\ndef f(): return m.X",
    "partial": "import functools\nf = functools.partial(max, VALUE)",
    "cached": "import functools\nX = VALUE\n@functools.cache\ndef f(): return X",
    "recursive": "X = VALUE\ndef g(): return f() + X\ndef f(): return g()",
    "compiled": "import numba\nX = VALUE\n@numba.njit\ndef f(): return X",
    "vectorized": "import numba\nX = VALUE\n@numba.vectorize\ndef f(y): return X * y",
    "base class": "class Base:\n x = VALUE\nclass f(Base): pass",
    "static method": "X = VALUE\nclass f:\n @staticmethod\n def g(): return X",
    "property": "X = VALUE\nclass f:\n @property\n def g(self): return X",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass f:\n x: int = VALUE",
    "instance": "class C: pass\nX = C()\nX.x = VALUE\ndef f(): return X.x",
    "data frame": "import pandas\nX = pandas.DataFrame({'a': [VALUE], 'b': 'x'})\nf = lambda: X",
    "generator": "import numpy as np\nX = np.random.default_rng(VALUE)\nf = lambda: X",
    "global generators": "import numpy, random\nX = VALUE\n"
    "f = lambda: X * numpy.random.rand() * random.random()",
}


def hash_source(source, value):
    namespace = {"__name__": "__main__", "VALUE": value}
    exec(source, namespace)
    return hash_code(namespace["f"])


@pytest.mark.parametrize("route", READERS)
def test_hash_changes_exactly_when_a_reached_value_does(route):
    first, repeated, changed = (hash_source(READERS[route], value) for value in (1, 1, 2))
    assert first == repeated != changed


def test_an_unused_module_attribute_does_not_change_the_hash():
    source = "import types\nm = types.ModuleType('m')\nm.X, m.Y = 1, VALUE\ndef f(): return m.X"
    assert hash_source(source, 1) == hash_source(source, 2)


def test_hash_is_equal_in_another_process():
    script = (
        "import json, runpy, sys; test = runpy.run_path(sys.argv[1]);"
        "print(json.dumps({k: test['hash_source'](v, 1) for k, v in test['READERS'].items()}))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-c", script, __file__], env=environment)
    assert json.loads(output) == {route: hash_source(text, 1) for route, text in READERS.items()}


def test_every_constant_that_a_family_reads_is_hashed():
    constants = {
        name
        for hook_set in hooks._load_hook_sets().values()
        for name, declaration in hook_set.declarations.items()
        if isinstance(declaration, hooks.Constant)
    }
    assert constants
    assert constants | {"FAMILY", "ACTIONS", "FEATURES", "BOUND"} == loading.HASHED_CONSTANTS


def test_builtin_hash_ignores_only_comments_and_docstrings(tmp_path):
    variants = [
        "def f(x):\n    return x + 1\n",
        '"""Module."""\n\n# Comment.\ndef f(x):\n    """Function."""\n    return x + 1  # More.\n',
        "def f(x):\n    return x + 1.0\n",
        "def f(x):\n    return 1 + x\n",
        "def f(x):\n    return x + '1'\n",
    ]
    hashes = []
    for index, source in enumerate(variants):
        (tmp_path / f"{index}.py").write_text(source)
        hashes.append(builtin_hash.hash_builtin(str(tmp_path / f"{index}.py")))
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == len(variants) - 1
