seed: 1
models:
  separate: true
  policy:
    class: GaussianMixin
    clip_actions: true
    network:
    - name: first
      input: OBSERVATIONS
      layers:
      - 8
      - 7
      activations:
      - tanh
      - leaky_relu
    - name: net
      input: first
      layers:
      - 6
      activations: selu
    output: 2 * tanh(ACTIONS)
    clip_mean_actions: true
  value:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers:
      - 8
      - 6
      activations: elu
    output: ONE
memory:
  class: RandomMemory
  memory_size: -1
agent:
  class: PPO
  rollouts: 12
  learning_epochs: 2
  mini_batches: 2
  observation_preprocessor: RunningStandardScaler
  observation_preprocessor_kwargs:
    clip_threshold: 1.5
    epsilon: 0.1
trainer:
  class: SequentialTrainer
  timesteps: 60
  headless: true
