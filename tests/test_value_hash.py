"""The hash of a job's code and state changes with every value that its code can reach."""

import sys
from types import ModuleType

import pytest

from luigi_mapreduce.dag.code_dependencies import CodeDependencies

JOB = """
import dataclasses, enum, functools, re, struct
import numpy, pandas, polars as pl
from luigi_mapreduce import MapReduceTask
{head}

class Hashed(MapReduceTask):
    {body}

    def mapper(self, line):
        {docstring}
        yield line, {value}
"""
# Each has a NUMBER in it.
STATES = {
    "a dict's order": {"head": "N = dict.fromkeys('ab' if NUMBER == 1 else 'ba')"},
    "an array's view": {"head": "N = numpy.array([NUMBER]).repeat(2000)[::2]"},
    "pandas": {"head": "N = pandas.DataFrame({'k': ['a'], 'n': [NUMBER]}).set_index('k')"},
    "an expression": {"head": "N = pl.lit(1).is_in([0] * 50 + [NUMBER])"},
    "a set of objects": {
        "head": "R = dataclasses.make_dataclass('R', ['n'], frozen=True)\nN = {R(0), R(NUMBER)}"
    },
    "an enum": {"head": "class N(enum.Enum): A = NUMBER"},
    "a closure": {"head": "N = (lambda n: lambda: n)(NUMBER)"},
    "a default argument": {"head": "def N(n=NUMBER): return n"},
    "a keyword's name": {"value": "dict(aNUMBER=0)"},
    "a computed name": {"head": "N1 = NUMBER", "value": "globals()['N' + '1']"},
    "a binary layout": {"head": "N = struct.Struct('b' * NUMBER)"},
    "a view": {"head": "N = {0: NUMBER}.values()"},
    "a long pattern": {"head": "N = re.compile('a' * 300 + 'NUMBER')"},
    "a cached function": {"head": "M = NUMBER\n@functools.cache\ndef N(): return M"},
    "through format": {"body": "n = NUMBER", "value": "'{0.n}'.format(self)"},
    "through the class": {
        "body": "n = NUMBER\n    def other(self): return self.n", "value": "Hashed.n"
    },
}  # fmt: skip


@pytest.fixture
def hashes(monkeypatch):
    def of_map(number, head="N = 0", body="", value="N", docstring=""):
        module = ModuleType("hashed")
        monkeypatch.setitem(sys.modules, "hashed", module)
        source = JOB.format(head=head, body=body, value=value, docstring=docstring)
        exec(source.replace("NUMBER", str(number)), vars(module))
        dependencies = CodeDependencies(module.Hashed())
        slots = dependencies.stages([], [])[0]
        return {slot: dependencies.states[slot].digest for slot in slots}

    return of_map


@pytest.mark.parametrize("name", STATES)
def test_another_value_has_another_hash(name, hashes):
    assert hashes(1, **STATES[name]) == hashes(1, **STATES[name]) != hashes(2, **STATES[name])


def test_a_docstring_and_the_order_of_a_set_are_no_part_of_it(hashes):
    assert hashes(1, docstring='"""One."""') == hashes(1, docstring='"""Two."""')
    assert hashes(1, head="N = set([0, 8])") == hashes(1, head="N = set([8, 0])")
