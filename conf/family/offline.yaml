# @package _global_
episodes: null  # Number of episodes in a simulated log; null is the environment's default.
delta: 0.05  # Intervals and bounds have confidence level 1 - δ.
seeds: 20  # Number of repetitions.
checkpoints: 1  # Number of points recorded per curve.

env:
  horizon: null  # Horizon H; null is a file's longest episode, or is chosen from the model.
  gamma: null  # Discount γ. Below 1 and without env.horizon, the horizon is infinite.
  # [min,max] of a reward, if the log may lack an extreme; null leaves a side unknown.
  reward_range: null
  policy: null  # A table of the target policy's probabilities.
  target: null  # The target policy's greedy action; null is optimal.
  explore: null  # Probability that the target policy takes a random action; null is 0.3.
  mismatch: null  # Probability that the behaviour policy ignores the target policy; null is 1.
  length: null  # Episode length, without a horizon; null is until γ^t < 1e-4.
  basis: null  # Features for algo.model=linear whose span contains Q.

# Metadata: the default environment, the meaning of K, metrics, and conformance checks.
family:
  env: garnet
  K: episodes
  clock: Logged episodes
  table: [estimate, ci_low, ci_high, truth, error, ess, uncovered, shadow_strength, lower_bound, upper_bound]
  compare: squared_error
  # The metrics that form an interval estimate, for the default figure and the terminal's precision.
  interval:
    centre: estimate
    low: ci_low
    high: ci_high
    reference: truth
    annotation: uncovered
    bounds: [lower_bound, upper_bound]
  metrics:
    estimate: {label: Estimated value}
    ci_low: {label: Lower end of the interval, defined_by: [delta]}
    ci_high: {label: Upper end of the interval, defined_by: [delta]}
    ess: {label: Effective sample size, better: higher}
    uncovered: {label: Target mass that the logs do not cover, better: lower}
    truth: {label: True value}
    error: {label: Estimate minus truth}
    squared_error: {label: Squared error, scale: log, better: lower}
    covered: {label: Share of intervals that hold the truth, better: higher, defined_by: [delta]}
    bound: {label: Finite-sample bound on the error, scale: log, better: lower, defined_by: [delta]}
    coverage: {label: Largest norm of a step's weights, scale: log, better: lower}
    misfit: {label: Error that persistent residuals suggest, better: lower}
    pooled: {label: Share of runs that pooled the steps}
    converged: {label: Share of runs that converged, better: higher}
    iterations: {label: Iterations, better: lower}
    spectral_radius: {label: Spectral radius of the iteration, better: lower}
    q_error: {label: Mean squared error of Q under the target, scale: log, better: lower}
    ratio_error: {label: Root mean squared error of the occupancy ratio, scale: log, better: lower}
    weight_ess: {label: Effective share of the regression weights, better: higher}
    last_iterate: {label: Value where an unconverged iteration stopped}
    missing: {label: Share of the rewards that are missing}
    shadow_strength: {label: Reward variance that the next state explains, better: higher}
    bridge_slope: {label: Slope of the bridge on held-out rewards, better: higher}
    unidentified: {label: Share of the target's rewards that is not identified, better: lower}
    lower_bound: {label: Least value that the logs allow}
    upper_bound: {label: Greatest value that the logs allow}
  checks:
    - env=garnet env.states=3 env.actions=2 env.horizon=3 episodes=200
    - env=garnet env.states=12 env.actions=4 env.horizon=1 episodes=20
    - env=garnet env.horizon=6 env.gamma=0.9 env.bernoulli=true episodes=100
    - env=garnet env.gamma=0.5 episodes=50
