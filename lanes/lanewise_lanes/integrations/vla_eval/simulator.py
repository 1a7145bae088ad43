"""vla-eval's benchmarks, as `vla-eval:libero`, and classes like them, as `vla-eval:file.py:Class`.

They run in the lanes' Python, and are driven as vla-eval's own episode runner drives them.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from typing import Any, Callable

import gymnasium
import numpy as np

from lanewise_lanes.integrations.vla_eval.fixes import corrected, origins_of
from lanewise_lanes.loading import names
from lanewise_lanes.loading.entry_points import first_answer
from lanewise_lanes.plugins import InputError, Listing, Request, suggest
from lanewise_lanes.simulators.rendering import prefer_headless_gl
from lanewise_lanes.simulators.step_limit import FACTS
from lanewise_lanes.wrappers.assembly import AsyncRunner

_SEEDED_ON_REQUEST = {"robocasa", "robocasa365"}
_ON_LIBERO = {"libero", "robocerebra"}
# These draw their starts from the episode's seed, or from the global generators that it seeds.
_TAKE_OUR_SEED = {"maniskill2", "mikasa", "rlbench", "vlabench"}
# Isaac cannot build a second environment in a process.
_ONE_ENVIRONMENT = {"slots": 1, "fresh_env": False, "self_check": False}

_OWN_ARGUMENTS = ("task_index", "step_limit", "render", "any_actions", "any_mujoco")
_USUAL_LIMIT = 300  # vla-eval's, for a benchmark that states none
_LONGEST_KEY = 40


def list_tasks(request: Request, server: Mapping[str, Any] | None = None) -> Listing:
    """List the benchmark's tasks, with the arguments that a vla-eval server asks for."""
    given = request.arguments
    if request.settings.get("options") or request.settings.get("reset"):
        raise InputError(
            "vla-eval's benchmarks start their own episodes; leave --options and --reset out"
        )
    found = request.in_lane_python(_describe, request.name, given, server or {})
    limit = request.settings.get("max_steps") or given.get("step_limit") or found["limit"]
    indices, is_isaac = _indices(found["names"], given), "robodojo" in found["origins"]
    if is_isaac and len(indices) > 1:
        raise InputError("RoboDojo plays one task in a run; choose it with --env-arg task_index=N")
    # The task is a reset option, so that all tasks share environments, as they do in vla-eval.
    tasks = {
        key: {
            "env_arg": {**found["arguments"], "task_index": None, "step_limit": limit},
            "options": [{"task_index": index}],
            "episodes": found["episodes"],
            "metrics": found["metrics"],
            **(_ONE_ENVIRONMENT if is_isaac else {}),
        }
        for key, index in indices.items()
    }
    if request.agent == "vla-eval" and server is None:
        return Listing(tasks, suite=found["suite"], for_server=partial(list_tasks, request))
    warnings = [f"the server may not fit the benchmark: {each}" for each in found["undeclared"]]
    if found["conflicts"] and not (given.get("any_actions") or request.settings.get("adapter")):
        raise InputError(
            f"the server's actions are not the benchmark's ({'; '.join(found['conflicts'])}). "
            "Convert them with an --adapter, or give --env-arg any_actions=true if they do fit."
        )
    if request.settings.keys() & {"seed", "seeds"} and _TAKE_OUR_SEED.isdisjoint(found["origins"]):
        warnings.append(
            "--seed and --seeds do not reach vla-eval's benchmarks, which choose episodes by "
            "number; for other episodes, give --env-arg seed=N if the benchmark takes one"
        )
    shown = ", ".join(f"{key}={value!r}" for key, value in found["arguments"].items())
    note = f"playing vla-eval's {found['class']}({shown}), for at most {limit} steps an episode"
    return Listing(tasks, [note], warnings, found["suite"])


def _indices(labels: list[str], given: Mapping[str, Any]) -> dict[str, int]:
    """Return each task's index by its key, which is its name if all are short and distinct."""
    if "task_index" in given:
        return {"": _checked_index(given["task_index"], len(labels))}
    if len(set(labels)) < len(labels) or not all(0 < len(each) <= _LONGEST_KEY for each in labels):
        labels = list(map(str, range(len(labels))))
    return {label: index for index, label in enumerate(labels)}


def _checked_index(index: Any, count: int) -> int:
    if type(index) is not int or not 0 <= index < count:
        raise InputError(f"task_index is {index!r:.80}; it must be 0 to {count - 1}")
    return index


def _describe(name: str, given: dict[str, Any], server: dict[str, Any]) -> dict[str, Any]:
    """Build the benchmark, and return what a listing needs to know of it."""
    from vla_eval.orchestrator import _accepted_init_params

    cls = _class_named(name)
    accepted = _accepted_init_params(cls)
    asked = server.get("observation_params", {})
    arguments = {key: asked[key] for key in asked if key in accepted}
    arguments.update({key: given[key] for key in given if key not in _OWN_ARGUMENTS})
    if _SEEDED_ON_REQUEST.intersection(origins_of(cls)):
        arguments.setdefault("seed", 0)
    benchmark = _built(cls, given.get("render"), given.get("any_mujoco", False), arguments)
    try:
        tasks, metadata = benchmark.get_tasks(), benchmark.get_metadata()
        if not tasks:
            raise InputError(f"vla-eval:{name} has no tasks with these arguments; check --env-arg")
        if server and "send_state" in accepted and not getattr(benchmark, "send_state", True):
            arguments["send_state"] = False  # so that the client does not insist on a state
        # Where each task has an episode's number of its own, it is one episode.
        episodes = None if "episode_idx" in tasks[0] else metadata.get("max_episodes_per_task")
        return {
            "class": cls.__name__,
            "origins": origins_of(cls),
            "arguments": arguments,
            "names": [str(task.get("name", "")) for task in tasks],
            "suite": tasks[0].get("suite"),
            "limit": int(metadata.get("max_steps", _USUAL_LIMIT)),
            "episodes": int(episodes or 1),
            "metrics": [key for key in benchmark.get_metric_keys() if key != "success"],
            **_mismatches(benchmark, server),
        }
    finally:
        benchmark.cleanup()


def _mismatches(benchmark: Any, server: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return how the server's actions differ from the benchmark's. Its client checks the inputs.

    Parts that have one name and two stated formats conflict. Of the others, nothing is known.
    """
    from vla_eval.specs import DimSpec, check_specs

    taken = _action_parts(benchmark)
    produced = {
        key: DimSpec(each["name"], each["dims"], each["format"])
        for key, each in server.get("action_spec", {}).items()
    }
    stated = {
        key: part
        for key, part in taken.items()
        if key in produced and "raw" not in (part.format, produced[key].format)
    }
    conflicts = set(check_specs(produced, stated, {}, {}))
    undeclared = set(check_specs(produced, taken, {}, {})) - conflicts
    return {"conflicts": sorted(conflicts), "undeclared": sorted(undeclared)}


def find(name: str) -> Callable[..., BenchmarkEnv]:
    cls, rules = corrected(_class_named(name))
    make = partial(BenchmarkEnv, cls)
    setattr(make, FACTS, {"corrections": rules} if rules else {})
    return make


def _class_named(name: str) -> Any:
    from vla_eval import benchmarks
    from vla_eval.benchmarks.base import Benchmark

    def is_benchmark(value: Any) -> bool:
        return inspect.isclass(value) and issubclass(value, Benchmark)

    prefer_headless_gl()
    if names.split(name)[0]:
        if not is_benchmark(found := names.find(name, "benchmark")):
            raise InputError(f"{name} is not a subclass of vla-eval's Benchmark")
        return found
    known = [each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.ispkg]
    if name not in known:
        hint = suggest(name, known) or f" It has {', '.join(known)}."
        raise InputError(f"vla-eval has no benchmark {name!r}.{hint}")
    module = import_module(f"vla_eval.benchmarks.{name}.benchmark")
    classes = (each for each in vars(module).values() if is_benchmark(each))
    return next(each for each in classes if each.__module__ == module.__name__)


def _built(cls: Any, render: str | None, any_mujoco: bool, arguments: Mapping[str, Any]) -> Any:
    from vla_eval.render import apply_render_mode, normalize_render_mode

    try:
        inspect.signature(cls).bind(**arguments)
        apply_render_mode(cls, normalize_render_mode(render), cls.__name__)
    except (TypeError, ValueError) as error:
        raise InputError(f"{cls.__name__} cannot be built: {error}. Check --env-arg.") from None
    if _ON_LIBERO.intersection(origins_of(cls)):
        with suppress(ModuleNotFoundError):  # the class says what it lacks
            import_module("libero.libero.envs")  # only now that the renderer is chosen
        first_answer("libero_physics", any_mujoco)
    return cls(**arguments)


def _action_parts(benchmark: Any) -> dict[str, Any]:
    try:
        return dict(benchmark.get_action_spec())
    except NotImplementedError:
        return {}


class BenchmarkEnv(gymnasium.Env[Any, Any]):
    """A benchmark, whose task is chosen by `task_index`, as an argument or a reset option.

    The last step's `info` is the benchmark's result, and success pays 1.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    lanewise_episode = 0

    def __init__(
        self,
        cls: Any,
        /,
        task_index: int = 0,
        step_limit: int | None = None,
        render: str | None = None,
        render_mode: str | None = None,
        any_actions: bool = False,  # only the listing reads it
        any_mujoco: bool = False,
        **arguments: Any,
    ) -> None:
        self.render_mode = render_mode
        self._benchmark = benchmark = _built(cls, render, any_mujoco, arguments)
        self._tasks, metadata = benchmark.get_tasks(), benchmark.get_metadata()
        self._usual_index = task_index
        # The limit is kept here, since the result can be asked for only at the last step.
        self._limit = step_limit or metadata.get("max_steps", _USUAL_LIMIT)
        self._distinct_episodes = metadata.get("max_episodes_per_task")
        self._first_seed = getattr(benchmark, "env_seed", None)
        self._wait_for = AsyncRunner()
        sizes = [part.dims for part in _action_parts(benchmark).values()]
        size = metadata.get("action_dim") or (sum(sizes) if all(sizes) else 0)
        self.observation_space = gymnasium.Space()
        self.action_space = (
            gymnasium.spaces.Box(-1, 1, (size,), np.float32) if size else gymnasium.Space()
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        benchmark, episode = self._benchmark, self.lanewise_episode
        chosen = (options or {}).get("task_index", self._usual_index)
        task = self._tasks[_checked_index(chosen, len(self._tasks))]
        if self._first_seed is not None:
            # The LIBERO classes seed their simulator once, as they build it. An episode would then
            # depend on those played before it, so each gets a new simulator and its own seed.
            benchmark.cleanup()
            benchmark.env_seed = self._first_seed + episode
        index = episode % self._distinct_episodes if self._distinct_episodes else episode
        benchmark.lanewise_seed = seed
        self._wait_for(benchmark.start_episode({**task, "episode_idx": index}, _recorder()))
        self._observation, self._steps = self._wait_for(benchmark.get_observation()), 0
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        benchmark, wait_for = self._benchmark, self._wait_for
        wait_for(benchmark.apply_action({"actions": np.asarray(action)}))
        self._steps += 1
        if not (is_done := bool(wait_for(benchmark.is_done()))):
            self._observation = wait_for(benchmark.get_observation())
            if self._steps < self._limit:
                return self._observation, 0.0, False, False, {}
        result = dict(wait_for(benchmark.get_result()))
        result["success"] = bool(result.get("success"))
        return self._observation, float(result["success"]), is_done, not is_done, result

    def render(self) -> Any:
        if not (images := self._observation.get("images")):
            raise InputError("this benchmark's observations have no image to film")
        return next(iter(images.values()))

    def close(self) -> None:
        with closing(self._wait_for):
            self._benchmark.cleanup()


def _recorder() -> Any:
    from vla_eval.recording import NullEpisodeRecorder

    return NullEpisodeRecorder()
