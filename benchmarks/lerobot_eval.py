"""The `lerobot-eval` command without its ten videos, which it has no flag to leave out."""

from lerobot.scripts import lerobot_eval

if __name__ == "__main__":
    evaluate = lerobot_eval.eval_policy_all
    lerobot_eval.eval_policy_all = lambda **given: evaluate(**{**given, "max_episodes_rendered": 0})
    lerobot_eval.main()
