defaults:
  - override /family@_global_.family: federated
  - override /env@_global_.env: shifted_mdp

module: bellmark.algorithms.federated.fedtd
family: federated
label: FedTD(0)
summary: TD(0) evaluation of a fixed policy, averaged across agents
colour: 1
tuning_range: {key: alpha, min: 0.0003, max: 0.3}  # The default grid of `bellmark tune`.

alpha: 0.01  # Step size α, or its initial value under a decaying schedule.
schedule: constant  # Step-size schedule. decaying: α_t = 4 / (w (t + a)), with a = 4 / (w α).
w: null  # Constant w of the decaying schedule. By default it is computed from the fixed point.
radius: null  # Radius of the Euclidean ball that the server projects θ onto.
control_variates: false  # Correct each agent's drift with a control variate ξ_i.
finetune_steps: 0  # Number of further steps without the server, from both a warm and a cold start.
# Policy to evaluate: uniform over the available actions, or always the first one.
evaluates: uniform
global_step: 1.0  # Global step size α_g of the server.
