"""Stable-Baselines3's `EvalCallback`, with the episodes played in lanes while training goes on."""

from __future__ import annotations

import logging
import shutil
import tempfile
import weakref
from collections import deque
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import numpy as np
from stable_baselines3.common import callbacks
from stable_baselines3.common.vec_env import DummyVecEnv
from typing_extensions import Unpack

from lanewise.api import Runtime
from lanewise.concurrency import open_portal
from lanewise.integrations.sb3.copies import Copier
from lanewise.integrations.sb3.environments import for_lanes, seen_by_policy
from lanewise.lanes.cores import usable_cores
from lanewise.results import Result
from lanewise.settings import Settings
from lanewise.settings.keywords import RunKeywords
from lanewise.settings.kinds import Use, checked
from lanewise.store.record import Record
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.integrations.sb3.observations import NEW_LIFE

_MOST_WAITING = 4
_MOST_ROWS = 16
_MODEL, _STATISTICS = "best_model.zip", "best_model_vecnormalize.pkl"


@dataclass(frozen=True)
class _Snapshot:
    timesteps: int
    folder: Path
    result: Future[Result]


class EvalCallback(callbacks.EvalCallback):
    """Scores a snapshot of the model every `eval_freq` calls, on the same seeds each time.

    The arguments, files and log keys are those of Stable-Baselines3's callback. `eval_env` may
    also be anything that `lanewise.evaluate` takes, and `settings` are that function's.
    """

    def __init__(
        self,
        eval_env: Any,
        callback_on_new_best: callbacks.BaseCallback | None = None,
        callback_after_eval: callbacks.BaseCallback | None = None,
        n_eval_episodes: int = 5,
        eval_freq: int = 10000,
        log_path: str | None = None,
        best_model_save_path: str | None = None,
        deterministic: bool = True,
        render: bool = False,
        verbose: int = 1,
        warn: bool = True,
        **settings: Unpack[RunKeywords],
    ) -> None:
        if render:
            raise InputError("lanes have no window to render in; film best_model.zip with --video")
        if "out" in settings:
            raise InputError("EvalCallback writes no run folder; give log_path in place of out")
        # The base would put anything but a VecEnv into one, and it only stores this.
        unused = DummyVecEnv.__new__(DummyVecEnv)
        super().__init__(
            unused,
            callback_on_new_best,
            callback_after_eval,
            n_eval_episodes,
            eval_freq,
            log_path,
            best_model_save_path,
            deterministic,
            render,
            verbose,
            warn,
        )
        self.eval_env = eval_env
        self._copier = Copier()
        for_lanes(eval_env, self._copier)  # to refuse it before any training
        self._settings: dict[str, Any] = {
            "episodes": n_eval_episodes,
            "lanes": max(1, usable_cores() - 1),
            "batch_size": min(n_eval_episodes, _MOST_ROWS),
            "success_at": "last",
            **settings,
        }
        self._runtime_settings = checked(Settings, self._settings).values_for(Use.RUNTIME)
        self._waiting: deque[_Snapshot] = deque()
        self._close: Any = lambda: None

    def _init_callback(self) -> None:
        if self.best_model_save_path is not None:
            Path(self.best_model_save_path).mkdir(parents=True, exist_ok=True)
        if self.log_path is not None:
            Path(self.log_path).parent.mkdir(parents=True, exist_ok=True)
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.init_callback(self.model)
        seen_by_policy(self.eval_env, self.training_env)

    def _on_training_start(self) -> None:
        self._close()  # an exception may have ended the last training
        self._waiting.clear()
        with ExitStack() as owned:
            self._folder = owned.enter_context(tempfile.TemporaryDirectory(prefix="lanewise-"))
            # Each evaluation would name its statistics, and doubt a Monitor that counts frames.
            remarks = f"using {self._folder}", "the rewards or episode ends that Monitor sees"
            log = logging.getLogger("lanewise")
            log.addFilter(is_news := lambda record: not record.getMessage().startswith(remarks))
            owned.callback(log.removeFilter, is_news)
            self._portal = portal = open_portal(owned)
            runtime = portal.wrap_async_context_manager(Runtime(**self._runtime_settings))
            self._runtime = owned.enter_context(runtime)
            self._turn = portal.call(anyio.Lock)
            self._close = weakref.finalize(self, owned.pop_all().close)

    def _on_step(self) -> bool:
        if self.eval_freq > 0 and self.n_calls % self.eval_freq == 0:
            self._waiting.append(self._take_snapshot())
        goes_on = True
        while self._waiting and (
            self._waiting[0].result.done() or len(self._waiting) > _MOST_WAITING
        ):
            goes_on &= self._report(self._waiting.popleft())
        return goes_on

    def _on_training_end(self) -> None:
        while self._waiting:
            self._report(self._waiting.popleft())
        self._close()

    def _take_snapshot(self) -> _Snapshot:
        """Save the model, and `eval_env` as it is now, and have them evaluated."""
        try:
            env = for_lanes(self.eval_env, self._copier)
            statistics, frames = seen_by_policy(self.eval_env, self.training_env)
        except BaseException:
            self._close()
            raise
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        self.model.save(folder / _MODEL)
        arguments = {"deterministic": self.deterministic, "frame_stack": frames}
        arguments["vecnormalize"] = statistics is not None
        if statistics is not None:
            statistics.save(str(folder / _STATISTICS))
        settings = {**self._settings, "agent_arg": arguments | self._settings.get("agent_arg", {})}
        if frames > 1 or hasattr(self.model.policy, "lstm_actor"):
            settings.setdefault("info", [NEW_LIFE])
        result = self._portal.start_task_soon(self._evaluate, env, str(folder / _MODEL), settings)
        return _Snapshot(self.num_timesteps, folder, result)

    async def _evaluate(self, env: Any, checkpoint: str, settings: dict[str, Any]) -> Result:
        async with self._turn:  # evaluations at once would each start a lane
            return await self._runtime.evaluate(env, checkpoint, **settings)

    def _report(self, snapshot: _Snapshot) -> bool:
        """Wait for the snapshot's result and act on it. Return whether training should go on."""
        try:
            records = snapshot.result.result().episodes
            if fault := next((record.fault for record in records if record.fault), None):
                raise RunError(
                    f"an episode of the evaluation at {snapshot.timesteps} timesteps failed: "
                    f"{fault.message}\n{fault.detail}"
                )
        except BaseException:
            self._close()
            raise
        self._log(snapshot.timesteps, records)
        goes_on = True
        if self.last_mean_reward > self.best_mean_reward:
            self.best_mean_reward = self.last_mean_reward
            if self.verbose >= 1:
                print("New best mean reward!")
            if self.best_model_save_path is not None:
                Path(self.best_model_save_path, _STATISTICS).unlink(missing_ok=True)
                for file in snapshot.folder.iterdir():
                    shutil.copy(file, self.best_model_save_path)
            if self.callback_on_new_best is not None:
                goes_on = self.callback_on_new_best.on_step()
        shutil.rmtree(snapshot.folder)
        return goes_on and self._on_event()

    def _log(self, timesteps: int, records: list[Record]) -> None:
        rewards = [record.total_reward or 0.0 for record in records]
        lengths = [record.steps for record in records]
        successes = [record.success for record in records if record.success is not None]
        self.last_mean_reward = mean = float(np.mean(rewards))
        if self.log_path is not None:
            self.evaluations_timesteps.append(timesteps)
            self.evaluations_results.append(rewards)
            self.evaluations_length.append(lengths)
            columns: dict[str, Any] = {
                "timesteps": self.evaluations_timesteps,
                "results": self.evaluations_results,
                "ep_lengths": self.evaluations_length,
            }
            if successes or self.evaluations_successes:
                self.evaluations_successes.append([bool(record.success) for record in records])
                columns["successes"] = self.evaluations_successes
            np.savez(self.log_path, **columns)
        lines = [
            f"Eval num_timesteps={timesteps}, episode_reward={mean:.2f} +/- {np.std(rewards):.2f}",
            f"Episode length: {np.mean(lengths):.2f} +/- {np.std(lengths):.2f}",
        ]
        self.logger.record("eval/mean_reward", mean)
        self.logger.record("eval/mean_ep_length", np.mean(lengths))
        if successes:
            lines.append(f"Success rate: {np.mean(successes):.2%}")
            self.logger.record("eval/success_rate", np.mean(successes))
        if self.verbose >= 1:
            print(*lines, sep="\n")
        self.logger.record("time/total_timesteps", timesteps, exclude="tensorboard")
        self.logger.dump(timesteps)
