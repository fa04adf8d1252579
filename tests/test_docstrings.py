"""Everything public explains its arguments, and has an example that runs."""

import doctest
import inspect

import pytest

import cbandit

PUBLIC = {name: getattr(cbandit, name) for name in cbandit.__all__ if callable(getattr(cbandit, name))}
PUBLIC |= {
    f"{owner.__name__}.{name}": getattr(owner, name)
    for owner in (cbandit.Policy, cbandit.Result)
    for name in vars(owner)
    if not name.startswith("_") and inspect.isroutine(getattr(owner, name))
}
CALLED = {name: each for name, each in PUBLIC.items() if inspect.isroutine(each) or each is cbandit.Policy}


@pytest.mark.parametrize("name", CALLED)
def test_every_argument_is_explained(name):
    text = inspect.getdoc(CALLED[name])
    arguments = set(inspect.signature(CALLED[name]).parameters) - {"self"}
    assert not [argument for argument in arguments if f"{argument}: " not in text]


@pytest.mark.parametrize("name", CALLED)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"cbandit": cbandit, "Policy": cbandit.Policy}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(CALLED[name]), names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed
