"""Call a LeRobot policy so that each episode has its own queue, history, processor state and noise.

LeRobot keeps one of each for a whole batch, whose episodes must start together. Here they start
at any time. So where the policy allows it, it only predicts chunks and the state is kept in
`batch.memory`. Any other policy plays one episode at a time.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from lerobot import processor

from lanewise_lanes.agents.loading import VARYING
from lanewise_lanes.batch import columns
from lanewise_lanes.integrations.lerobot.files import NO_EXECUTE
from lanewise_lanes.integrations.lerobot.noise import NoiseByRow, own_global_noise
from lanewise_lanes.integrations.lerobot.policy import Policy
from lanewise_lanes.integrations.lerobot.simulator import PROMPT
from lanewise_lanes.plugins import Batch, InputError


class Caller:
    """A way to get a batch's actions from a policy."""

    horizon: Any = None

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def act(self, batch: Batch) -> Any:
        raise NotImplementedError

    def _predict(self, inputs: Any, batch: Batch, rows: Sequence[int]) -> Any:
        """Return a chunk for each row. Only `rows` draw on their episodes' noise."""
        generators = [torch.Generator()] * len(batch)
        for row in rows:
            generator = torch.Generator().manual_seed(int(batch.seeds[row]))
            generators[row] = batch.memory[row].setdefault("noise", generator)
        # ACT draws none, and watching for it would turn off torch's fast attention.
        with nullcontext() if self._policy.config.type == "act" else NoiseByRow(generators):
            return _action_in(self._policy.network.predict_action_chunk(inputs))

    def _actions(self, chunks: Any, batch: Batch) -> Any:
        steps = [self._policy.actions(each, batch.observations) for each in chunks.unbind(1)]
        return np.stack(steps, axis=1)


def caller_for(policy: Policy) -> Caller:
    """Return the way to call the policy that batches most."""
    config, steps = policy.config, (*policy.before.steps, *policy.after.steps)
    if any(map(_outlasts_a_chunk, steps)):
        return OneAtATime(policy)
    if config.type == "diffusion":
        return WithHistory(policy)
    if config.type == "act" and config.temporal_ensemble_coeff is not None:
        is_relative = processor.bind_relative_anchor(policy.network, policy.before)
        return OneAtATime(policy) if is_relative else Ensembled(policy)
    try:
        spec = policy.network.chunk_inference_spec()
    except (ValueError, NotImplementedError):
        return OneAtATime(policy)
    is_whole = spec.current_observation_only
    return InChunks(policy, spec.execution_steps) if is_whole else OneAtATime(policy)


def _outlasts_a_chunk(step: Any) -> bool:
    """Return whether a processor may keep state from one chunk to the next."""
    has_state = type(step).reset is not processor.ProcessorStep.reset
    return has_state and type(step) is not processor.RelativeActionsProcessorStep


class InChunks(Caller):
    """For a policy that needs only the present observation. The lane holds the queue."""

    def __init__(self, policy: Policy, horizon: int) -> None:
        super().__init__(policy)
        self.horizon = horizon

    def act(self, batch: Batch) -> Any:
        # Prompts are padded to the longest, so mixing them would change how each is rounded.
        prompts = batch.observations.get(PROMPT) if self._policy.config.type != "act" else None
        groups: dict[str | None, list[int]] = {}
        for row in np.flatnonzero(batch.live).tolist():
            groups.setdefault(None if prompts is None else prompts[row], []).append(row)
        actions = None
        for prompt, rows in groups.items():
            alike = {} if prompt is None else {PROMPT: [prompt] * len(batch)}
            self._policy.reset()
            chunks = self._predict(
                self._policy.inputs({**batch.observations, **alike}), batch, rows
            )
            own = self._actions(chunks[:, : self.horizon], batch)
            actions = own if actions is None else actions
            actions[rows] = own[rows]
        return actions


class Ensembled(Caller):
    """For ACT with temporal ensembling, which predicts at every step and averages the chunks."""

    def act(self, batch: Batch) -> Any:
        self._policy.reset()
        chunks = self._predict(self._policy.inputs(batch.observations), batch, ())
        outputs = chunks[:, 0].clone()
        for row in np.flatnonzero(batch.live).tolist():
            unused = copy.copy(self._policy.network.temporal_ensembler)
            ensembler = batch.memory[row].setdefault("ensembler", unused)
            outputs[row] = ensembler.update(chunks[row : row + 1])[0]
        return self._policy.actions(outputs, batch.observations)


class WithHistory(Caller):
    """For diffusion, which must see the last few steps before each plan.

    So a plan goes to the lane in several chunks: one long, and then single steps.
    """

    horizon = VARYING

    def act(self, batch: Batch) -> Any:
        config, live = self._policy.config, np.flatnonzero(batch.live).tolist()
        for row in live:
            memory = batch.memory[row]
            if memory.get("step", 0) != batch.steps[row]:
                raise InputError(NO_EXECUTE)
            seen = copy.deepcopy(columns.row_of(batch.observations, row))
            first = deque([seen] * config.n_obs_steps, config.n_obs_steps)
            memory.setdefault("history", first).append(seen)
        if due := [row for row in live if not batch.memory[row].get("queue")]:
            # Planning costs as much for one row as for all. A new episode therefore splits its
            # plan further, so that it is next due in the same call as its neighbours.
            ahead = max(len(batch.memory[row].get("queue", ())) for row in live)
            count = config.n_obs_steps + ahead % config.n_obs_steps
            plans = self._plan(batch, due)
            for row in due:
                batch.memory[row]["queue"] = _in_chunks(plans[row], count)
        chunks = {row: batch.memory[row]["queue"].popleft() for row in live}
        for row, chunk in chunks.items():
            batch.memory[row]["step"] = batch.steps[row] + len(chunk)
        return [chunks.get(row, chunks[live[0]]) for row in range(len(batch))]

    def _plan(self, batch: Batch, due: list[int]) -> Any:
        # Rows that are not due are padding too, as another size of batch would round differently.
        rows = [row if row in due else due[0] for row in range(len(batch))]
        histories = [batch.memory[row]["history"] for row in rows]
        self._policy.reset()
        steps = [self._policy.inputs(_stacked(step)) for step in zip(*histories)]
        names = self._policy.config.input_features
        inputs = {name: torch.stack([step[name] for step in steps], dim=1) for name in names}
        return self._actions(self._predict(inputs, batch, due), batch)


class OneAtATime(Caller):
    """For any policy: its own `select_action`, as in `lerobot-eval` with a batch of one."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        processor.bind_relative_anchor(policy.network, policy.before)

    def act(self, batch: Batch) -> Any:
        if len(batch) > 1:
            raise InputError("this policy plays one episode at a time; leave --batch-size out")
        with own_global_noise(batch.memory[0], int(batch.seeds[0]), self._policy.device):
            if batch.first[0]:
                self._policy.reset()
            outputs = self._policy.network.select_action(self._policy.inputs(batch.observations))
            return self._policy.actions(_action_in(outputs), batch.observations)


def _in_chunks(plan: Any, count: int) -> deque[Any]:
    """Split the plan in `count` chunks, or as many as it has steps. Only the first is longer."""
    return deque(np.split(plan, range(max(len(plan) - count + 1, 1), len(plan))))


def _action_in(outputs: Any) -> Any:
    return processor.transition_to_policy_action(processor.policy_output_to_transition(outputs))


def _stacked(rows: Sequence[Any]) -> Any:
    if isinstance(rows[0], dict):
        return {key: _stacked([row[key] for row in rows]) for key in rows[0]}
    return list(rows) if isinstance(rows[0], str) else np.stack(rows)
