params:
  algo:
    name: a2c_discrete
  config:
    bounds_loss_coef: 0
    clip_value: true
    critic_coef: 1
    device: cpu
    device_name: cpu
    e_clip: 0.2
    entropy_coef: 0
    env_config:
      actions: discrete
    env_name: puck
    gamma: 0.99
    grad_norm: 1
    horizon_length: 12
    learning_rate: 0.01
    lr_schedule: null
    max_epochs: 5
    mini_epochs: 2
    minibatch_size: 48
    mixed_precision: false
    name: puck
    normalize_advantage: true
    normalize_input: true
    normalize_value: true
    num_actors: 8
    reward_shaper: {}
    save_best_after: 1
    tau: 0.95
    torch_compile: false
  model:
    name: discrete_a2c
  network:
    mlp:
      activation: elu
      initializer: &id001
        name: default
      units:
      - 8
      - 6
    name: actor_critic
    rnn:
      before_mlp: true
      layers: 1
      name: gru
      units: 5
    separate: true
    space:
      discrete:
        fixed_sigma: true
        mu_activation: tanh
        mu_init:
          gain: 4
          name: orthogonal_initializer
        sigma_activation: None
        sigma_init: *id001
  seed: 1
