"""Load one file of vllm-ascend where there is no NPU: the packages that are named import as mocks."""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from unittest.mock import MagicMock


class Mocks(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, *packages):
        self.packages = packages

    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in self.packages:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module):
        def attribute(name):
            if name.startswith("__"):
                raise AttributeError(name)
            is_class = name[0].isupper() and not name.isupper()  # it may be inherited from
            setattr(module, name, _MockClass(name, (), {}) if is_class else MagicMock(name=name))
            return getattr(module, name)

        module.__getattr__ = attribute


class _MockClass(type):
    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return MagicMock(name=name)


def load(release, path):
    name = "upstream_" + Path(path).stem
    spec = importlib.util.spec_from_file_location(name, Path(release, "vllm_ascend", path))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
