actor:
  activation: crelu
  class_name: MLPModel
  distribution_cfg:
    action_range: !!python/tuple
    - -2.0
    - 1.0
    class_name: BetaDistribution
  hidden_dims: !!python/tuple
  - 8
  - 6
  obs_normalization: true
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
  actor: &id001 !!python/tuple
  - policy
  critic: *id001
save_interval: 100
