actor:
  activation: swish
  class_name: RNNModel
  distribution_cfg:
    class_name: HeteroscedasticGaussianDistribution
  hidden_dims: !!python/tuple
  - 8
  - 6
  obs_normalization: true
  rnn_hidden_dim: 5
  rnn_num_layers: 2
algorithm:
  class_name: PPO
  num_mini_batches: 2
  schedule: fixed
critic:
  class_name: MLPModel
  hidden_dims: !!python/tuple
  - 2
num_steps_per_env: 12
obs_groups:
  actor: !!python/tuple
  - speed
  - place
  critic: !!python/tuple
  - critic
save_interval: 100
