"""A changed key would make an upgrade of fleet build and restart a deployment. These are the released ones."""

from pathlib import Path

from fleet.inventory import Install, load_inventory
from fleet.plan import make_plan
from fleet.prepare.install.derived import derived_name
from fleet.prepare.install.packages import Package
from fleet.prepare.install.recipe import Recipe
from fleet.prepare.trees import Tree
from tests.lab.furnished import INVENTORIES


def test_the_keys_of_an_image_and_of_a_live_install_stay_as_released():
    engine = make_plan(load_inventory(INVENTORIES / "a3-2node.yaml")).processes[0]
    assert engine.env["LD_LIBRARY_PATH"]  # it reaches the build, but must be in no key
    tree = Tree(Path(), {"setup.py": ("file", "a"), "vllm/__init__.py": ("file", "b")})
    for release in [("", "0.1.dev0+g1111111"), ("0.14.1", "0.14.1")]:
        recipe = Recipe(None, [Package("vllm", Install(git="url"), "1" * 40, tree, release)])
        assert derived_name(recipe, "base", engine) == "fleet-build:65bc7d5913a8fcb2"
        assert recipe.steps(engine)[0]["id"] == "43ff995d8c843851"
    assert recipe.steps(engine)[0]["native"] == "45105aa2105818e6"
