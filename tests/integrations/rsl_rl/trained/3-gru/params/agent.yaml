algorithm:
  class_name: PPO
  num_mini_batches: 2
  schedule: fixed
num_steps_per_env: 12
obs_groups:
  critic:
  - critic
  policy: !!python/tuple
  - speed
  - place
policy:
  activation: tanh
  actor_hidden_dims:
  - 8
  - 6
  actor_obs_normalization: true
  class_name: ActorCriticRecurrent
  critic_hidden_dims:
  - 2
  rnn_hidden_dim: 5
  rnn_type: gru
  state_dependent_std: true
save_interval: 100
