"""Gives the models' fields their docstrings as descriptions.

Pydantic can do this whenever it creates a model, but that would add a third of a second to the start of every process.
"""

import ast
import functools
import inspect
import sys
from collections.abc import Iterator
from itertools import pairwise

from pydantic import BaseModel


def add_descriptions(base: type[BaseModel]) -> None:
    """Describe the fields of every subclass that has been imported. A field's own docstring beats an inherited one."""
    models = list(_list_subclasses(base))
    for model in models:
        for owner in reversed([each for each in model.__mro__ if each in models]):
            for name, text in _read_docstrings(owner.__module__).get(owner.__name__, {}).items():
                if field := model.model_fields.get(name):
                    field.description = text
    for model in models:
        model.model_rebuild(force=True)


def _list_subclasses(base: type[BaseModel]) -> Iterator[type[BaseModel]]:
    for model in base.__subclasses__():
        yield model
        yield from _list_subclasses(model)


@functools.cache
def _read_docstrings(module: str) -> dict[str, dict[str, str]]:
    """Return the docstring of each attribute, by the names of its class and itself."""
    found: dict[str, dict[str, str]] = {}
    for definition in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(definition, ast.ClassDef):
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found.setdefault(definition.name, {})[name] = inspect.cleandoc(text)
    return found
