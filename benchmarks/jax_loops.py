"""JAX simulators with no runtime: a jitted, vmapped step in a Python loop, or fused by `lax.scan`.

Each function plays its seeds' worth of episodes in batches of 64, and returns a count and seconds.
"""

import time

import numpy as np

from benchmarks.workloads import Network

BATCH = 64


class Wide(Network):
    batch_size = BATCH


class LowestLegal:
    batch_size = BATCH

    def act(self, batch):
        return batch.masks.argmax(axis=1)


def _pendulum():
    import gymnax
    import jax

    env, params = gymnax.make("Pendulum-v1")

    def reset(key):
        seen, state = env.reset(key, params)
        return (key, state), seen

    def step(keyed, action):
        key, now = jax.random.split(keyed[0])
        seen, state, reward, *_ = env.step(now, keyed[1], action, params)
        return (key, state), seen, reward

    return reset, step, params.max_steps_in_episode


def _swing_up():
    from mujoco_playground import registry

    env = registry.load("CartpoleSwingup", config_overrides={"impl": "jax"})

    def reset(key):
        return (state := env.reset(key)), state.obs

    def step(state, action):
        return (state := env.step(state, action)), state.obs, state.reward

    return reset, step, 1000


# The simulator, its agent, and the episodes of a round.
CONTROL = {
    "gymnax:Pendulum-v1": (_pendulum, Wide(3, 64, 64, 1), 8192),
    "playground:CartpoleSwingup": (_swing_up, Wide(5, 64, 64, 1), 512),
}


def control(name, is_fused, seeds, built):
    import jax

    make, policy, _ = CONTROL[name]
    reset, step, length = make()
    reset, step = jax.jit(jax.vmap(reset)), jax.jit(jax.vmap(step))

    def in_python(keys, steps=length):
        (states, seen), totals = reset(keys), np.zeros(BATCH)
        for _ in range(steps):
            states, seen, rewards = step(states, policy.actions(np.asarray(seen)))
            totals += np.asarray(rewards)
        return totals

    @jax.jit
    def fused(keys):
        def once(carried, _):
            states, values = carried
            for weights in policy.layers:
                values = jax.numpy.tanh(values @ weights)
            states, seen, rewards = step(states, values)
            return (states, seen), rewards

        return jax.lax.scan(once, reset(keys), None, length)[1].sum(0)

    keys = [_keys(seeds[start : start + BATCH]) for start in range(0, len(seeds), BATCH)]
    np.asarray(fused(keys[0]) if is_fused else in_python(keys[0], 3))
    built.wait()
    started = time.perf_counter()
    for each in keys:
        np.asarray(fused(each) if is_fused else in_python(each))
    return len(keys) * BATCH * length, time.perf_counter() - started


def connect_four(is_fused, seeds, built):
    """Games, with the lowest legal move in both seats. A game that ends starts again at once."""
    import jax
    import pgx
    from pgx.experimental import auto_reset

    env = pgx.make("connect_four")
    step, keys = jax.jit(jax.vmap(auto_reset(env.step, env.init))), _keys(seeds[:BATCH])

    def in_python(states):
        states = step(states, np.asarray(states.legal_action_mask).argmax(axis=1), keys)
        return states, np.count_nonzero(states.terminated)

    @jax.jit
    def fused(states):
        def once(states, _):
            states = step(states, states.legal_action_mask.argmax(axis=1), keys)
            return states, states.terminated.sum()

        states, ended = jax.lax.scan(once, states, None, 100)
        return states, ended.sum()

    play, games = fused if is_fused else in_python, 0
    states = jax.jit(jax.vmap(env.init))(keys)
    jax.block_until_ready(play(play(states)[0]))
    built.wait()
    started = time.perf_counter()
    while games < len(seeds):
        states, ended = play(states)
        games += int(ended)
    return games, time.perf_counter() - started


def _keys(seeds):
    import jax

    return jax.vmap(jax.random.key)(np.resize(np.array(seeds, np.uint32), BATCH))
