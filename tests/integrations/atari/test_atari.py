"""`--wrapper atari` is the standard preprocessing."""

import gymnasium

from tests.kit.needs import needs
from tests.kit.oracle import outcome, plain_loop


@needs("ale_py", "cv2")
async def test_the_atari_wrapper_plays_whole_games_with_raw_scores(runtime):
    def fire(seen):
        assert seen.shape == (4, 84, 84)
        return 1

    result = await runtime.evaluate(
        "ALE/SpaceInvaders-v5", fire, wrapper="atari", seeds=[5], metrics="lives"
    )
    env = gymnasium.wrappers.AtariPreprocessing(
        gymnasium.make("ale_py:ALE/SpaceInvaders-v5", frameskip=1)
    )
    assert outcome(result.episodes[0]) == plain_loop(env, lambda _: 1, 5)
    assert result.episodes[0].metrics == {"lives": 0}
