"""The images that instances were launched in. Since then, an image may have gone, or its name may have moved."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from fleet.errors import Refused
from fleet.lifecycle.specs import InstanceSpec
from fleet.prepare.image.daemon import docker_error
from fleet.prepare.install.derived import REPOSITORY
from fleet.remote.prepare import docker
from fleet.remote.types import ProcessSpec
from fleet.ssh import Pool


def in_their_images(pool: Pool, instances: Sequence[InstanceSpec]) -> list[InstanceSpec]:
    """Where a pull or a build has given the name to another image, the spec names the old one by its id."""
    hosts = {spec["host"] for instance in instances for spec in instance.specs if spec["place"]["image"]}

    def find(host: str) -> dict[tuple[str, str | None], str | None]:
        images = {}
        for name, digest in {_image(spec) for one in instances for spec in one.specs if spec["host"] == host}:
            if name:
                answer = pool.link(host).call(docker.find_image, name=name, digest=digest)
                if isinstance(answer, dict):
                    raise docker_error(host, answer)
                images[name, digest] = answer
        return images

    found = pool.all(sorted(hosts), find)

    def placed(spec: ProcessSpec) -> ProcessSpec:
        if not spec["place"]["image"]:
            return spec
        image = found[spec["host"]][_image(spec)]
        if image is None:
            raise Refused(
                f"{spec['host']} no longer has the image that {spec['label']} ran in: {spec['place']['image']}",
                evidence="It was removed, or the name now stands for another image.",
                fix="Load that image again, or launch its inventory with `fleet up`. Nothing was stopped.",
            )
        return {**spec, "place": {**spec["place"], "image": image}}

    return [replace(instance, specs=[placed(spec) for spec in instance.specs]) for instance in instances]


def with_moved_images(pool: Pool, stored: Sequence[InstanceSpec], wanted: Sequence[InstanceSpec]) -> list[InstanceSpec]:
    """For a change that may have to put `stored` back. Docker is asked only about names that `wanted` shows moved."""
    digests = dict(_image(spec) for instance in wanted for spec in instance.specs)

    def as_launched(instance: InstanceSpec) -> InstanceSpec:
        if any(name and digests.get(name, digest) != digest for name, digest in map(_image, instance.specs)):
            with contextlib.suppress(Refused):  # nothing runs in an image that is gone, so nothing is put back
                return in_their_images(pool, [instance])[0]
        return instance

    return [as_launched(instance) for instance in stored]


def _image(spec: ProcessSpec) -> tuple[str, str | None]:
    """Its name and its digest. The name of an image with forks is made from its content, so it cannot move."""
    name = spec["place"]["image"] or ""
    return name, None if name.startswith(f"{REPOSITORY}:") else spec["settings"]["identity"].get("image")
