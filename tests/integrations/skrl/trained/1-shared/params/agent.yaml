seed: 1
models:
  separate: false
  policy:
    class: GaussianMixin
    clip_actions: true
    network: &id001
    - name: net
      input: STATES
      layers:
      - 8
      - 6
      activations: elu
    output: ACTIONS
  value:
    class: DeterministicMixin
    network: *id001
    output: ONE
memory:
  class: RandomMemory
  memory_size: -1
agent:
  class: PPO
  rollouts: 12
  learning_epochs: 2
  mini_batches: 2
  state_preprocessor: RunningStandardScaler
  state_preprocessor_kwargs: {}
trainer:
  class: SequentialTrainer
  timesteps: 60
  headless: true
