algorithm:
  class_name: PPO
  num_mini_batches: 2
  schedule: fixed
empirical_normalization: true
num_steps_per_env: 12
policy:
  activation: lrelu
  actor_hidden_dims:
  - 8
  - 6
  class_name: ActorCritic
  critic_hidden_dims:
  - 2
save_interval: 100
