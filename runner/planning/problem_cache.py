"""Building the problem of a run, once for all consecutive runs that share it."""

from typing import Any

from bellmark.algorithms.common.family import Task
from bellmark.envs.support.cache import ThreadSafeLruCache
from bellmark.envs.support.errors import InputError
from bellmark.runner.planning.run_spec import RunSpec

_CACHE_SIZE = 2  # Runs are sorted by `instance_key`.


class ProblemCache:
    """The most recently built problems. Threads may share it."""

    def __init__(self) -> None:
        self._problems = ThreadSafeLruCache(_CACHE_SIZE)

    def build_model(self, spec: RunSpec) -> Any:
        """Return the environment's model. A job overrides this to read the submitter's."""
        return spec.schema.env.module.build(spec.env_params)

    def build_task(self, spec: RunSpec, expected_hash: str = "") -> Task[Any, Any]:
        """Return the task of `spec`.

        Raises `InputError` if `expected_hash` is not empty and differs from the instance hash.
        """
        schema = spec.schema
        problem = self._problems.get_or_compute(
            spec.instance_key,
            lambda: schema.family.build_problem(self.build_model(spec), spec.options),
        )
        if expected_hash and problem.instance_hash != expected_hash:
            raise InputError(
                f"env={schema.env.name} built a different model than when the sweep was planned: "
                "do not edit its files during a run, and seed any random numbers that build it."
            )
        return Task(
            problem=problem,
            algorithm=schema.algorithm.module,
            params=spec.params,
            settings=spec.settings,
        )
