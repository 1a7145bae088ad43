"""How a checkpoint's recipe is read, overridden, refused, stored and followed again."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import lanewise
from lanewise.plan.suite import make_tasks
from tests.kit.earlier import as_of_first_release
from tests.kit.joining import beside, join, listening
from tests.kit.needs import ZOO, needs, needs_python, needs_zoo
from tests.kit.oracle import answers

TAG = "!!python/object/apply:collections.OrderedDict\n"
TIME = "env_wrapper: sb3_contrib.common.wrappers.TimeFeatureWrapper\n"
ATARI = "stable_baselines3.common.atari_wrappers.AtariWrapper"


def saved(folder, config="", env="Pendulum-v1", arguments="", name="rl_model_10_steps.zip"):
    """A training run's folder. Planning never opens the checkpoint for more than its rewards."""
    (own := folder / "Env").mkdir(parents=True)
    (own / "config.yml").write_text(f"n_timesteps: 1\n{config}")
    (own / "args.yml").write_text(f"algo: ppo\nenv: {env}\n{arguments}")
    (folder / name).write_bytes(b"")
    return folder / name


def planned(path, env=None, **settings):
    return make_tasks(env, path, settings)[0]


@pytest.mark.parametrize(
    ("trained_on", "env", "samples"),
    [
        ("CartPole-v0", "CartPole-v0", False),
        ("Pendulum-v0", "Pendulum-v1", False),
        ("LunarLander-v2", "LunarLander-v3", False),
        ("Swimmer-v3", "Swimmer-v4", False),
        ("PandaPush-v1", "PandaPush-v3", False),
        ("ALE/Pong-v5", "ALE/Pong-v5", True),
        ("MiniGrid-Empty-5x5-v0", "MiniGrid-Empty-5x5-v0", True),
    ],
)
def test_the_recipe_gives_the_nearest_id_and_whether_to_sample(tmp_path, trained_on, env, samples):
    task = planned(saved(tmp_path, env=trained_on))
    assert task.env == env
    assert task.player.arguments == ({"deterministic": False} if samples else {})


def test_what_the_user_gives_comes_before_the_recipe(tmp_path):
    path = saved(tmp_path, f"{TIME}frame_stack: 2\nenv_kwargs: dict(g=3, x=(1, 2))")
    settings = planned(path, "Pendulum-v1", env_arg={"g": 5}, seeds=iter([4, 5])).settings
    assert (settings.env_arg, settings.wrapper) == ({"g": 5, "x": (1, 2)}, ("time-feature",))
    assert list(map(settings.seed_of, (0, 1))) == [4, 5]
    for env, own in [
        ("Pendulum-v1", {"wrapper": "atari"}),
        (dict, {}),
        ("A-v0", {"recipe": False}),
    ]:
        task = planned(path, env, **own)
        assert (task.settings.env_arg, task.settings.agent_arg) == (None, None)
        assert "is not applied" in task.needs.remarks()[0]
    assert planned(path, wrapper="atari", recipe=True).settings.wrapper == ("time-feature", "atari")


def test_a_suites_task_takes_its_environment_from_its_checkpoint(tmp_path):
    first = saved(tmp_path / "a", f"{TIME}env_kwargs: dict(g=3)")
    second = saved(tmp_path / "b", env="Hopper-v3")
    (suite := tmp_path / "suite.toml").write_text(
        f'[[task]]\nagent = "a/{first.name}"\n[[task]]\nname = "hop"\nagent = "b/{second.name}"'
    )

    def played(tasks):
        return [(task.env, task.settings.env_arg, task.settings.wrapper) for task in tasks]

    tasks = make_tasks(suite, None, {})
    assert [task.name for task in tasks] == ["Pendulum-v1", "hop"]
    assert played(tasks) == played([planned(first), planned(second)])
    others = [("Pendulum-v1", {"g": 3}, ()), ("Hopper-v4", None, ())]
    assert played(make_tasks(suite, "random", {})) == others
    rival = saved(tmp_path / "c", env="Hopper-v3")
    assert make_tasks(suite, rival, {"task": "hop"})[0].settings.wrapper == ("old-capsules",)


def test_sb3s_atari_wrapper_scores_whole_games_when_it_is_given_by_hand():
    assert planned("random", "ALE/Pong-v5", wrapper=ATARI).settings.wrapper == (ATARI, "raw-score")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("normalize: true", "has no vecnormalize.pkl"),
        ("normalize: dict(norm_obs=open('ran', 'w'))", "has no vecnormalize.pkl"),
        ("env_kwargs: dict(g=open('ran', 'w'))", "runs no code"),
        ("env_kwargs: {g: !!python/object/apply:open [ran, w]}", "holds a Python object"),
        ("env_wrapper: !!python/object/apply:open [ran, w]", "not a wrapper's dotted name"),
        ("vec_env_wrapper: my.VecThing", "vec_env_wrapper my.VecThing"),
        ("frame_stack: many", "not a whole number"),
        ("env_kwargs: &a {b: *a}", "over 10,000 values"),
        ("a: [", "cannot read"),
        pytest.param("a: " + "[" * 600, "cannot read", id="deep"),
        pytest.param("#" * 300_000, "larger than 256 KiB", id="long"),
    ],
)
def test_a_recipe_that_cannot_be_followed_is_refused_and_none_of_it_is_run(cli, config, words):
    assert words in cli(f"run --agent {saved(cli.folder, config)}", status=2).stderr
    assert not (cli.folder / "ran").exists()


def test_statistics_are_not_needed_if_only_rewards_were_normalised(tmp_path):
    path = saved(tmp_path, "normalize: \"{'norm_obs': False, 'norm_reward': True}\"")
    assert planned(path).player.recipe.arguments == {"vecnormalize": False}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_that_was_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = saved(tmp_path)
    text = f"{TAG}- - - frame_stack\n    - 4\n"
    (tmp_path / "Env/config.yml").write_text(text, encoding, newline="\r\n")
    assert planned(path).player.arguments == {"frame_stack": 4}


def test_a_checkpoint_with_no_recipe_is_asked_for_an_environment(cli):
    (cli.folder / "model.zip").write_bytes(b"")
    (cli.folder / "config.yml").write_text("normalize: true\nof another: [program")
    assert "give --env" in cli("run --agent model.zip", status=2).stderr
    assert planned(cli.folder / "model.zip", "CartPole-v1").needs.remarks() == []


@needs_zoo
def test_reading_a_recipe_imports_no_torch():
    code = (
        "import sys; from lanewise.plan.suite import make_tasks; "
        "assert make_tasks(None, sys.argv[1], {})[0].noted['training_reward']; "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, ZOO / "ppo/Walker2d-v3_1"], check=True)


@pytest.fixture
def in_training(tmp_path):
    """The zoo's MountainCar, as its folder was while it trained."""
    run = shutil.copytree(
        ZOO / "ppo/MountainCar-v0_1", tmp_path / "MountainCar-v0_1", copy_function=shutil.copyfile
    )
    for folder in (run, run / "MountainCar-v0"):
        folder.chmod(0o700)
    return (run / "MountainCar-v0.zip").rename(run / "rl_model_500_steps.zip")


def add_to_config(path, key, value):
    with (path.parent / "MountainCar-v0/config.yml").open("a") as config:
        config.write(f"  - - {key}\n    - {value}\n")


@needs_zoo
@needs("stable_baselines3")
class TestWithATrainedCheckpoint:
    async def test_the_recipe_is_stored_and_resumed(self, runtime, in_training, tmp_path):
        add_to_config(
            in_training, "env_wrapper", "{gym.wrappers.TimeLimit: {max_episode_steps: 95}}"
        )
        out = tmp_path / "run"
        await runtime.evaluate(agent=in_training, episodes=4, out=out)
        result = await runtime.evaluate(agent=in_training, episodes=16, out=out)
        assert min(r.steps for r in result.episodes) < max(r.steps for r in result.episodes) == 95
        recipe = json.loads((out / "run.json").read_text())["tasks"][0]["recipe"]
        assert recipe["settings"]["wrapper"][0].endswith("TimeLimit(max_episode_steps=95)")
        add_to_config(in_training, "env_kwargs", "{goal_velocity: 0.01}")
        with pytest.raises(lanewise.InputError, match="another experiment: env_arg"):
            await runtime.evaluate(agent=in_training, episodes=20, out=out)

    def test_replay_needs_only_what_was_stored(self, cli, in_training):
        add_to_config(
            in_training, "env_wrapper", "{gym.wrappers.TimeLimit: {max_episode_steps: 9}}"
        )
        assert (
            "following the recipe"
            in cli(f"run --agent {in_training} --episodes 2 --in-process --out run").stderr
        )
        (in_training.parent / "MountainCar-v0/config.yml").write_text(f"{TAG}- [[normalize, true]]")
        assert "in 9 steps" in cli("replay run --episode 1").stdout

    async def test_a_run_from_before_recipes_goes_on_without_one(self, runtime, in_training, cli):
        settings = {"out": (out := cli.folder / "run"), "batch_size": 2}
        bare = {"recipe": False, "agent_arg": {"vecnormalize": False}}
        await runtime.evaluate("MountainCar-v0", in_training, episodes=2, **settings, **bare)
        as_of_first_release(out, agent_arg=None)
        add_to_config(in_training, "frame_stack", 4)
        assert "matches the record" in cli("replay run --episode 1").stdout
        for count in (4, 6):
            result = await runtime.evaluate(
                "MountainCar-v0", in_training, episodes=count, **settings
            )
            assert [record.total_reward for record in result.episodes] == [-200] * count

    async def test_a_remote_lane_follows_the_recipe_too(self, runtime, in_training):
        add_to_config(
            in_training, "env_wrapper", "{gym.wrappers.TimeLimit: {max_episode_steps: 9}}"
        )
        async with listening() as remote, beside(join(remote.address, None, str(in_training))):
            joined = await remote.evaluate(agent=in_training, episodes=4)
        assert answers(joined) == answers(await runtime.evaluate(agent=in_training, episodes=4))

    def test_a_sweep_goes_on_past_a_checkpoint_with_no_recipe(self, cli, in_training):
        shutil.copy(in_training, cli.folder / "stray.zip")
        ended = cli("run --agent '**/*.zip' --episodes 2 --in-process --json", status=2)
        assert len(json.loads(ended.stdout)) == 1
        assert "stray: nothing says which environment" in ended.stderr

    async def test_a_server_applies_the_agents_part(self, runtime, in_training, cli):
        (in_training.parent / "MountainCar-v0/args.yml").write_text("env: MiniGrid-Empty-5x5-v0")
        _, address = cli.serve(f"{in_training} --bind tcp://127.0.0.1:0")
        served = await runtime.evaluate("MountainCar-v0", address, episodes=4)
        sampled = {"recipe": False, "agent_arg": {"deterministic": False}, "episodes": 4}
        assert answers(served) == answers(
            await runtime.evaluate("MountainCar-v0", in_training, **sampled)
        )

    async def test_a_missing_simulator_names_its_package(self, runtime, in_training):
        (in_training.parent / "MountainCar-v0/args.yml").write_text("env: parking-v0")
        with pytest.raises(lanewise.InputError, match="pip install highway-env"):
            await runtime.evaluate(agent=in_training)


@needs_python("LANEWISE_METAWORLD")
def test_a_missing_wrapper_names_its_package(cli):
    path = saved(cli.folder, "env_wrapper: utils.wrappers.HistoryWrapper")
    wrapper, python = planned(path).settings.wrapper[0], os.environ["LANEWISE_METAWORLD"]
    flags = f"--wrapper {wrapper} --lane-python {python}"
    ended = cli(f"run --env Pendulum-v1 --agent random {flags}", status=2)
    assert "pip install rl_zoo3" in ended.stderr
