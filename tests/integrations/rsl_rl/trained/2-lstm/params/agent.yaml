algorithm:
  class_name: PPO
  num_mini_batches: 2
  schedule: fixed
empirical_normalization: true
num_steps_per_env: 12
policy:
  activation: elu
  actor_hidden_dims:
  - 8
  - 6
  class_name: ActorCriticRecurrent
  critic_hidden_dims:
  - 2
  rnn_hidden_dim: 5
  rnn_type: lstm
save_interval: 100
